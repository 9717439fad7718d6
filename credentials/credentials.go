// Package credentials says who a client of a cluster is, and whom it trusts.
//
// Most programs need not import it: the producer, the consumer and the worker
// take their credentials from the environment unless they are given some.
package credentials

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/base/settings"
)

// Credentials are for the Config of a producer, consumer or worker. The zero
// value connects without TLS and does not log in.
type Credentials struct {
	// User logs in with SASL, and needs Password.
	User string

	// Password is called for each new connection, perhaps concurrently. As a
	// function it cannot be printed or logged by accident.
	Password func() string `json:"-"`

	// Token logs in with an OAuth bearer token, in place of User and Password. It
	// is called for each new connection and before a login expires, perhaps
	// concurrently, so it should keep a token until that is about to expire. A token
	// is sent only over TLS, or to a broker on loopback. See also [TokenFile].
	Token func(context.Context) (string, error) `json:"-"`

	// Mechanism is SCRAM-SHA-512, which is the default, SCRAM-SHA-256 or PLAIN.
	// PLAIN needs TLS. With Token it is OAUTHBEARER, and need not be given.
	Mechanism string

	// TLS is used unless it is nil.
	TLS *tls.Config `json:"-"`
}

// Load reads the file at path, or the environment if path is empty.
//
// The file has lines of "key = value". The keys are user, password, mechanism,
// token-file (see [TokenFile]), tls-ca (the authorities to trust, by default the
// system's), tls-cert and tls-key (a client certificate), and tls (true, for TLS
// with none of those).
// Paths count from the file's folder.
//
// The environment has the same keys as RAFTWOOD_CLIENT_USER,
// RAFTWOOD_CLIENT_TLS_CA and so on. They override those of the file that
// RAFTWOOD_CLIENT_CREDENTIALS names. An empty variable counts as not set.
func Load(path string) (*Credentials, error) {
	given := entries{}
	var err error
	if path == "" {
		err = given.readEnvironment()
	} else {
		err = given.readFile(path)
	}
	var c *Credentials
	if err == nil {
		c, err = given.credentials()
	}
	if err != nil {
		return nil, fmt.Errorf("credentials: %w", err)
	}
	return c, nil
}

const fileKey = "credentials"

var keys = []string{"user", "password", "mechanism", "token-file", "tls", "tls-ca", "tls-cert", "tls-key"}

// entries holds what is given, by key.
type entries map[string]settings.Entry

func (given entries) readFile(path string) error {
	if strings.ContainsAny(path, "\r\n") || strings.Contains(strings.ToLower(path), "password=") {
		return errors.New("a file's content is given in place of its name")
	}
	lines, err := settings.ReadFile(path, keys)
	if err == nil && len(lines) == 0 {
		return fmt.Errorf("%s sets nothing", path)
	}
	for _, e := range lines {
		if e.Value == "" {
			return fmt.Errorf("%s: %s is empty", e.Source, e.Key)
		}
		if (strings.HasPrefix(e.Key, "tls-") || e.Key == "token-file") && !filepath.IsAbs(e.Value) {
			e.Value = filepath.Join(filepath.Dir(path), e.Value)
		}
		given[e.Key] = e
	}
	return err
}

func (given entries) readEnvironment() error {
	variables, err := settings.FromEnv(os.Environ(), settings.ClientPrefix, append([]string{fileKey}, keys...))
	if err != nil {
		return err
	}
	name := settings.Variable(settings.ClientPrefix, fileKey)
	if path := os.Getenv(name); path != "" {
		if err := given.readFile(path); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, e := range variables {
		if e.Value != "" {
			given[e.Key] = e
		}
	}
	return nil
}

func (given entries) credentials() (c *Credentials, err error) {
	needs := [][2]string{{"user", "password"}, {"password", "user"}, {"tls-cert", "tls-key"}, {"tls-key", "tls-cert"}}
	tokenFile, bearer := given["token-file"]
	if user, set := given["user"]; set && bearer {
		return nil, fmt.Errorf("both user (%s) and token-file (%s) are set; keep one", user.Source, tokenFile.Source)
	} else if strings.EqualFold(given["mechanism"].Value, "OAUTHBEARER") {
		needs = append(needs, [2]string{"mechanism", "token-file"})
	} else {
		needs = append(needs, [2]string{"mechanism", "user"})
	}
	for _, need := range needs {
		if e, set := given[need[0]]; set && given[need[1]].Value == "" {
			return nil, fmt.Errorf("%s: %s is set, but %s is not", e.Source, need[0], need[1])
		}
	}
	c = &Credentials{User: given["user"].Value, Mechanism: given["mechanism"].Value}
	if password := given["password"].Value; password != "" {
		c.Password = func() string { return password }
	}
	if bearer {
		c.Token = TokenFile(tokenFile.Value)
		if _, err := os.Stat(tokenFile.Value); err != nil { // which would quote a token that is given in place of a name
			return nil, fmt.Errorf("%s: token-file must name a file: %w", tokenFile.Source, errors.Unwrap(err))
		}
	}
	c.TLS, err = given.tls()
	return c, err
}

func (given entries) tls() (cfg *tls.Config, err error) {
	ca, cert, use := given["tls-ca"], given["tls-cert"], given["tls"]
	switch word, implied := strings.ToLower(use.Value), ca.Value+cert.Value != ""; {
	case word != "" && word != "true" && word != "false":
		return nil, fmt.Errorf("%s: tls must be true or false", use.Source)
	case word == "false" && implied:
		return nil, fmt.Errorf("%s: tls is false, but tls-ca or tls-cert is set", use.Source)
	case word != "true" && !implied:
		return nil, nil
	}
	cfg = new(tls.Config)
	if ca.Value != "" {
		if cfg.RootCAs, err = certs.ReadAuthorities(ca.Value); err != nil {
			return nil, fmt.Errorf("%s: %w", ca.Source, err)
		}
	}
	if cert.Value != "" {
		identity, err := certs.OpenIdentity(cert.Value, given["tls-key"].Value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", cert.Source, err)
		}
		cfg.GetClientCertificate = identity.Present
	}
	return cfg, nil
}

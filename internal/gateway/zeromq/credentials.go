package zeromq

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/base/settings"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

// maxCredentialsBytes limits a file of passwords or keys.
const maxCredentialsBytes = 16 << 20

// eachLine calls fn for the lines that are not blank or a comment, trimmed. No
// error quotes a line, which may hold a secret.
func eachLine(path string, fn func(line string) error) error {
	text, err := settings.ReadText(path, maxCredentialsBytes)
	if err != nil {
		return err
	}
	number := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		number++
		// No key starts with '#', which as a first digit would overflow.
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if !utf8.ValidString(line) || strings.ContainsAny(line, "\x00\ufeff") {
			return fmt.Errorf("%s:%d: this is not plain UTF-8 text; save the file as UTF-8", path, number)
		}
		if err := fn(line); err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	return nil
}

// ambiguous matches what other files of this shape would not take literally.
var ambiguous = regexp.MustCompile(`^".*"$|^'.*'$|\s#`)

// ReadPasswords reads lines of USER=PASSWORD.
func ReadPasswords(path string) (map[string]string, error) {
	passwords := map[string]string{}
	err := eachLine(path, func(line string) error {
		user, password, _ := strings.Cut(line, "=")
		user, password = strings.TrimSpace(user), strings.TrimSpace(password)
		switch {
		case user == "" || password == "":
			return errors.New("expected USER=PASSWORD")
		case max(len(user), len(password)) > zmtp.MaxCredentialBytes:
			return fmt.Errorf("a user or a password has at most %d bytes", zmtp.MaxCredentialBytes)
		case ambiguous.MatchString(password):
			return errors.New("a password cannot be in quotes or be followed by a # comment; write it alone")
		case passwords[user] != "":
			return fmt.Errorf("user %q is listed twice", user)
		}
		passwords[user] = password
		return nil
	})
	if err == nil && len(passwords) == 0 {
		err = fmt.Errorf("%s lists no user", path)
	}
	return passwords, err
}

// A key file has a key on each line, or is one or more certificates as CZMQ and
// pyzmq write them.
type keyFile struct {
	bare, public, secret []zmtp.Key
}

func readKeyFile(path string) (keys keyFile, err error) {
	metadata := false // in a certificate's section of free names
	err = eachLine(path, func(line string) error {
		if line == "metadata" || line == "curve" {
			metadata = line == "metadata"
			return nil
		}
		into := &keys.bare
		name, value, assigns := strings.Cut(line, "=")
		switch name = strings.TrimSpace(name); {
		case metadata && assigns:
			return nil
		case name == "public-key":
			into, line = &keys.public, strings.TrimSpace(value)
		case name == "secret-key":
			into, line = &keys.secret, strings.TrimSpace(value)
		}
		// Quotes and spaces are not in the alphabet, so what follows a space is a remark.
		text, _, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
		key, err := zmtp.ParseKey(strings.Trim(text, `"'`))
		*into = append(*into, key)
		return err
	})
	return keys, err
}

// ReadSecretKey reads a file that holds one secret key.
func ReadSecretKey(path string) (zmtp.Key, error) {
	keys, err := readKeyFile(path)
	secrets := append(keys.secret, keys.bare...)
	switch {
	case err != nil:
		return zmtp.Key{}, err
	case len(secrets) != 1:
		return zmtp.Key{}, fmt.Errorf("%s holds %d secret keys, not one", path, len(secrets))
	case len(keys.public) > 0 && keys.public[0] != secrets[0].Public():
		return zmtp.Key{}, fmt.Errorf("%s: the public key does not belong to the secret key", path)
	}
	return secrets[0], nil
}

// ReadPublicKeys reads a list of public keys.
func ReadPublicKeys(path string) ([]zmtp.Key, error) {
	keys, err := readKeyFile(path)
	public := append(keys.public, keys.bare...)
	switch {
	case err != nil:
		return nil, err
	case len(keys.secret) > 0:
		return nil, fmt.Errorf("%s holds a secret key, which only its client should have", path)
	case len(public) == 0:
		return nil, fmt.Errorf("%s lists no key", path)
	}
	return public, nil
}

// WriteKeys makes a key pair, and returns its public key. It writes certificates
// at the two paths, and overwrites neither.
func WriteKeys(publicPath, secretPath string) (zmtp.Key, error) {
	secret := zmtp.NewSecret()
	public := fmt.Sprintf("curve\n    public-key = %q\n", secret.Public().Z85())
	both := fmt.Sprintf("%s    secret-key = %q\n", public, secret.Z85())
	if err := certs.WriteNew(secretPath, []byte("# A ZeroMQ CURVE key pair. Keep this file to yourself.\n"+both), 0o600); err != nil {
		return zmtp.Key{}, err
	}
	if err := certs.WriteNew(publicPath, []byte("# A ZeroMQ CURVE public key.\n"+public), 0o644); err != nil {
		return zmtp.Key{}, errors.Join(err, os.Remove(secretPath))
	}
	return secret.Public(), nil
}

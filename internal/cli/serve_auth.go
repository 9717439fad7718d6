package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
)

const (
	adminPasswordFlag = "admin-password-file"
	// adminPasswordVariable has no flag, since anyone can list a process's arguments.
	adminPasswordVariable = "RAFTWOOD_ADMIN_PASSWORD"
)

func addAuthFlags(flags *pflag.FlagSet, cfg *broker.Config) {
	flags.BoolVar(&cfg.Auth, "auth", false, "require clients to log in, and deny what no ACL allows")
	flags.String(adminPasswordFlag, "", "`FILE` with the password of the user admin, or set "+adminPasswordVariable+"; implies --auth")
	flags.StringVar(&cfg.OAuth.Issuer, "oauth-issuer", "", "`URL` of an OpenID Connect provider whose tokens may log in; implies --auth")
	flags.Var(commaList{&cfg.OAuth.Audiences}, "oauth-audience", "`NAME,...` of which a token's aud claim must have one (required with --oauth-issuer)")
	flags.StringVar(&cfg.OAuth.UserClaim, "oauth-user-claim", "", "`CLAIM` of a token that names its user (default: sub)")
	flags.StringVar(&cfg.OAuth.KeysURL, "oauth-keys-url", "", "`URL` of the provider's keys (default: discovered from --oauth-issuer)")
	flags.StringVar(&cfg.OAuth.CA, "oauth-ca", "", "`FILE` of the authority that signs the provider's certificate (default: the system's)")
	flags.DurationVar(&cfg.MaxSession, "max-session", 0, "`DURATION` after which a SASL client must log in again (default: when its token expires, or never)")
}

// commaList is a flag's names, without the spaces around them.
type commaList struct{ names *[]string }

func (l commaList) Type() string   { return "list" }
func (l commaList) String() string { return strings.Join(*l.names, ",") }

func (l commaList) Set(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		*l.names = append(*l.names, strings.TrimSpace(name))
	}
	return nil
}

// finishAuthFlags checks the flags of addAuthFlags, and reads the password.
func finishAuthFlags(flags *pflag.FlagSet, cfg *broker.Config) (err error) {
	oauth := []string{"oauth-issuer", "oauth-audience", "oauth-user-claim", "oauth-keys-url", "oauth-ca"}
	if err := notEmpty(flags, oauth...); err != nil {
		return err
	}
	if slices.ContainsFunc(oauth, flags.Changed) && (cfg.OAuth.Issuer == "" || cfg.OAuth.Audiences == nil) {
		return errors.New("OAuth needs both --oauth-issuer and --oauth-audience")
	}
	cfg.AdminPassword, err = adminPassword(flags)
	return err
}

// adminPassword returns "" if none is given. One that is given empty is refused,
// or a secret that went missing would turn authentication off.
func adminPassword(flags *pflag.FlagSet) (string, error) {
	password, inEnvironment := os.LookupEnv(adminPasswordVariable)
	switch file := flags.Lookup(adminPasswordFlag); {
	case file.Changed && inEnvironment:
		return "", fmt.Errorf("--%s and %s are both set; keep one", adminPasswordFlag, adminPasswordVariable)
	case file.Changed:
		return readPasswordFile(adminPasswordFlag, file.Value.String())
	case !inEnvironment:
		return "", nil
	}
	if err := checkPassword(password); err != nil {
		return "", fmt.Errorf("%s: %w", adminPasswordVariable, err)
	}
	return password, nil
}

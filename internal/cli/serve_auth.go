package cli

import (
	"fmt"
	"os"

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

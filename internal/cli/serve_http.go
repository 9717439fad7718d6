package cli

import (
	"errors"
	"fmt"
	"net"

	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/server/web"
)

func addHTTPFlags(flags *pflag.FlagSet, cfg *broker.Config) {
	flags.StringVar(&cfg.HTTP, "http", "", "`HOST:PORT` to serve metrics, health checks and the console on (default: none)")
	addHTTPNamesFlag(flags, &cfg.HTTPNames)
}

func addHTTPNamesFlag(flags *pflag.FlagSet, names *[]string) {
	flags.StringSliceVar(names, "http-names", nil, "additional host names that the HTTP port answers to, as `NAME,...`")
}

func checkHTTPFlags(listen string, names []string) error {
	if listen == "" && len(names) > 0 {
		return errors.New("--http-names needs --http")
	}
	if _, _, err := net.SplitHostPort(listen); err != nil && listen != "" {
		return fmt.Errorf("--http: %q is not HOST:PORT", listen)
	}
	for _, name := range names {
		if err := web.CheckName(name); err != nil {
			return fmt.Errorf("--http-names: %w", err)
		}
	}
	return nil
}

package cli

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/internal/server/web"
)

func addHTTPFlags(flags *pflag.FlagSet, cfg *broker.Config) {
	flags.StringVar(&cfg.HTTP, "http", "", "`HOST:PORT` to serve metrics, health checks, the console and the API on (default: none)")
	addHTTPAccessFlags(flags, &cfg.HTTPNames, &cfg.HTTPOrigins, &cfg.HTTPAPI)
}

func addHTTPAccessFlags(flags *pflag.FlagSet, names, origins *[]string, api *string) {
	flags.StringSliceVar(names, "http-names", nil, "additional host names that the HTTP port answers to, as `NAME,...`")
	flags.StringSliceVar(origins, "http-origins", nil, "other sites whose pages may use the HTTP API, as `https://HOST,...`")
	flags.StringVar(api, "http-api", "auto", "`WHERE` to serve the API under /v1: on, off, or auto (on loopback, and with logins wherever the client port listens)")
}

func checkHTTPFlags(listen string, names, origins []string, api string) error {
	if listen == "" && len(names) > 0 {
		return errors.New("--http-names needs --http")
	}
	if listen == "" && (len(origins) > 0 || strings.EqualFold(api, "on")) {
		return errors.New("--http-origins and --http-api need --http")
	}
	if err := node.CheckAPIMode(api); err != nil {
		return fmt.Errorf("--http-api: %w", err)
	}
	for _, origin := range origins {
		if err := web.CheckOrigin(origin); err != nil {
			return fmt.Errorf("--http-origins: %w", err)
		}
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

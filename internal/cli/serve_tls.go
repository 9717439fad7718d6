package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/server/node"
)

func addTLSFlags(flags *pflag.FlagSet, cfg *broker.Config) {
	flags.StringVar(&cfg.TLS.Cert, "tls-cert", "", "`FILE` of this broker's certificate, which turns on TLS for every port")
	flags.StringVar(&cfg.TLS.Key, "tls-key", "", "`FILE` of that certificate's key")
	flags.StringVar(&cfg.TLS.CA, "tls-ca", "", "`FILE` of the certificate authority that signs brokers' and clients' certificates")
	flags.BoolVar(&cfg.TLS.Mutual, "tls-mutual", false, "require a client certificate; implies --auth")
	flags.BoolVar(&cfg.Insecure, "insecure", false, "let other machines use a port that has no authentication")
}

// notEmpty keeps a shell variable that is not set from turning a feature off.
func notEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	return nil
}

func checkTLSFlags(flags *pflag.FlagSet, cfg broker.Config) error {
	if err := notEmpty(flags, "tls-cert", "tls-key", "tls-ca"); err != nil {
		return err
	}
	if cfg.TLS != (broker.TLS{}) && (cfg.TLS.Cert == "" || cfg.TLS.Key == "") {
		return errors.New("TLS needs both --tls-cert and --tls-key")
	}
	return nil
}

// withExposedPortHint adds to an error about an unauthenticated port the flags that secure it.
func withExposedPortHint(err error) error {
	exposed, ok := errors.AsType[*node.ExposedError](err)
	if !ok {
		return err
	}
	if exposed.Listener != "" {
		return fmt.Errorf("--listener %s: %s; give --auth and take no anonymous login, or allow that with insecure=true", exposed.Listener, exposed.Fact())
	}
	remedy := "--auth or --tls-mutual"
	if exposed.ForPeers {
		remedy = "--tls-cert, --tls-key and --tls-ca (see 'raftwood certs')"
	}
	return fmt.Errorf("%s; give %s, or allow that with --insecure", exposed.Fact(), remedy)
}

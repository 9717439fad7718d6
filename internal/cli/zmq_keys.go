package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/gateway/zeromq"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

func zmqKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen NAME",
		Short: "Make a CURVE key pair",
		Long: `Make a CURVE key pair, for the gateway or a client, and print its public key.
NAME.key gets the public key and NAME.key_secret both, in the format of CZMQ and pyzmq.`,
		Example:           "  raftwood zmq keygen gateway\n  raftwood zmq keygen alice >> clients.keys",
		ValidArgsFunction: completeFiles,
		RunE: func(cmd *cobra.Command, args []string) error {
			public, err := zeromq.WriteKeys(args[0]+".key", args[0]+".key_secret")
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), public.Z85())
			return err
		},
	}
}

// securityFiles are the paths that choose a gateway's security.
type securityFiles struct{ passwords, key, clients string }

// load returns nil if no file is given, which means ZeroMQ's NULL mechanism.
func (f securityFiles) load() (zmtp.Security, error) {
	switch {
	case f == securityFiles{}:
		return nil, nil
	case f.passwords != "" && f.key+f.clients != "":
		return nil, errors.New("--passwords and --curve-key are two kinds of security; give one")
	case f.passwords != "":
		passwords, err := zeromq.ReadPasswords(f.passwords)
		if err != nil {
			return nil, fmt.Errorf("--passwords: %w", err)
		}
		return zmtp.PlainServer(passwords), nil
	case f.key == "" || f.clients == "":
		return nil, errors.New("CURVE needs both --curve-key and --curve-clients")
	}
	secret, err := zeromq.ReadSecretKey(f.key)
	if err != nil {
		return nil, fmt.Errorf("--curve-key: %w", err)
	}
	clients, err := zeromq.ReadPublicKeys(f.clients)
	if err != nil {
		return nil, fmt.Errorf("--curve-clients: %w", err)
	}
	return zmtp.CurveServer(secret, clients), nil
}

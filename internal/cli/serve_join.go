package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
)

func addJoinFlags(flags *pflag.FlagSet, cfg *broker.Config) {
	flags.StringVar(&cfg.Join, "join", "", "Raft address, as `HOST:PORT`, of any broker of a cluster to join; needs --raft")
	flags.StringVar(&cfg.Rack, "rack", "", "`NAME` of this broker's rack or zone, up to 255 bytes; replicas are spread across racks")
}

func checkJoinFlags(flags *pflag.FlagSet, cfg broker.Config) error {
	switch {
	case !flags.Changed("join"):
		return nil
	case !dialable(cfg.Join): // an unset shell variable would found a cluster of one
		return fmt.Errorf("--join: %q is not HOST:PORT", cfg.Join)
	case flags.Changed("peers"):
		return errors.New("--join: it cannot go with --peers, which founds a cluster")
	case cfg.Raft == "":
		return errors.New("--join: it needs --raft, the address at which the other brokers reach this one")
	}
	return nil
}

package node

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/raftwood/raftwood/replication"
)

const maxRackBytes = 255

// ErrDecommissioned is wrapped by the error of a broker that has left its cluster.
var ErrDecommissioned = errors.New("decommissioned")

func (cfg Config) checkPlace(ports *Ports) error {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	switch {
	case len(cfg.Rack) > maxRackBytes || !utf8.ValidString(cfg.Rack) || strings.ContainsFunc(cfg.Rack, unprintable) || strings.TrimSpace(cfg.Rack) != cfg.Rack:
		return fmt.Errorf("rack %.300q is not up to %d bytes of printable text, without spaces around it", cfg.Rack, maxRackBytes)
	case cfg.Join == "":
		return nil
	case len(cfg.Peers) > 0:
		return errors.New("a broker either founds a cluster with its peers or joins one, not both")
	case ports.raft == nil:
		return errors.New("a broker that joins a cluster needs a Raft address")
	}
	_, _, err := splitReachable("join", cfg.Join)
	return err
}

// raftAddr returns where the other brokers are to reach this one. It keeps a host's
// name, which is what its certificate has, and takes the clients' for a wildcard.
func (cfg Config) raftAddr(ports *Ports) string {
	if addr := cfg.Peers[cfg.ID]; addr != "" || ports.raft == nil {
		return addr
	}
	host := ports.raftHost
	if wildcard(host) {
		host = ports.host
	}
	_, port, _ := net.SplitHostPort(ports.RaftAddr())
	return net.JoinHostPort(host, port)
}

// explainRemoval turns the error for a removed broker into ErrDecommissioned, and leaves other
// errors alone.
func explainRemoval(id int32, err error) error {
	if errors.Is(err, replication.ErrFenced) {
		return fmt.Errorf("broker %d was given up as lost when the cluster was recovered, and its id cannot be used again; "+
			"its data folder may hold records that the cluster lacks, which 'raftwood log dump' reads", id)
	} else if errors.Is(err, replication.ErrRemoved) {
		return fmt.Errorf("broker %d was %w, and its id cannot be used again", id, ErrDecommissioned)
	}
	return err
}

package peers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
	"github.com/raftwood/raftwood/bench/internal/sockets"
	"github.com/raftwood/raftwood/internal/gateway/zeromq"
)

// runGateway starts "raftwood zmq" for one run. What it uses counts as the brokers'.
func (a *kafkaAgent) runGateway(ctx context.Context, spec load.Spec, hooks load.Hooks) (*load.Outcome, error) {
	switch {
	case a.raftwood == "":
		return nil, fmt.Errorf("the %s pattern needs the raftwood agent, which starts a gateway: add --systems raftwood", spec.Pattern)
	case spec.Acks != "all" || spec.Compression != "none" || spec.Client != "":
		return nil, errors.New("the gateway writes at acks=all without compression, and has one client")
	}
	addrs, err := local.FreeAddrs(2)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(a.cfg.Dir, "gateway-")
	if err != nil {
		return nil, err
	}
	keys := newSecrets()
	security, err := keys.gatewayFlags(dir, spec.Mechanism)
	if err != nil {
		return nil, err
	}
	spec.HighWaterMark = cmp.Or(spec.HighWaterMark, zeromq.DefaultHighWaterMark)
	server := sockets.Server{In: "tcp://" + addrs[0], Out: "tcp://" + addrs[1], Security: keys.security(spec.Mechanism)}
	leave, err := a.cluster.Processes.Join(ctx, local.Node{Ready: "is serving", Args: append([]string{
		a.raftwood, "zmq", "--brokers", strings.Join(a.cluster.Brokers, ","), "--ingest", server.In, "--publish", server.Out,
		"--hwm", fmt.Sprint(spec.HighWaterMark), "--max-message", fmt.Sprint(kafka.BatchBytes(spec)),
	}, security...)})
	if err != nil {
		return nil, err
	}
	defer leave()
	outcome, err := runSockets(ctx, sockets.Gateway{Server: server, Cluster: a.cluster}, spec, hooks)
	return outcome, cmp.Or(a.cluster.Processes.Err(), err)
}

// gatewayFlags writes the files that a mechanism needs into dir.
func (c secrets) gatewayFlags(dir, mechanism string) ([]string, error) {
	admitted, secret := filepath.Join(dir, "admitted"), filepath.Join(dir, "secret")
	switch mechanism {
	case load.Plain:
		return []string{"--passwords", admitted}, os.WriteFile(admitted, []byte(plainUser+"="+c.password), 0o600)
	case load.Curve:
		err := errors.Join(os.WriteFile(secret, []byte(c.server.Z85()), 0o600), os.WriteFile(admitted, []byte(c.client.Public().Z85()), 0o600))
		return []string{"--curve-key", secret, "--curve-clients", admitted}, err
	}
	return nil, nil
}

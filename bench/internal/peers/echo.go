package peers

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
	"github.com/raftwood/raftwood/bench/internal/sockets"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

// zeroMQHighWaterMark is the default of every implementation.
const zeroMQHighWaterMark = 1000

// An echoAgent starts a new echo server of bench/zeromq for each run.
type echoAgent struct {
	dir      string
	command  []string
	nullOnly agent.Skip // why, if so
	version  string     // as the last server gave it
}

// echoStarter makes an agent of the command that prepare returns, or of cfg.Program.
func echoStarter(prepare func(context.Context, Config) ([]string, error), nullOnly agent.Skip) starter {
	return func(ctx context.Context, cfg Config) (_ agent.Agent, err error) {
		a := &echoAgent{dir: cfg.Dir, command: []string{cfg.Program}, nullOnly: nullOnly}
		if cfg.Program == "" {
			a.command, err = prepare(ctx, cfg)
		}
		return a, err
	}
}

func (a *echoAgent) Info() agent.Info {
	return agent.Info{Version: a.version, Sync: "nothing is stored"}
}
func (*echoAgent) Close() error { return nil }

func (a *echoAgent) Run(ctx context.Context, spec load.Spec, progress func(float64)) (*load.Outcome, error) {
	switch {
	case !spec.Echoed():
		return nil, fmt.Errorf("an echo server runs %s, and not %s", strings.Join(load.EchoPatterns, ", "), spec.Pattern)
	case spec.Mechanism != load.Null && a.nullOnly != "":
		return nil, a.nullOnly
	}
	spec.HighWaterMark = cmp.Or(spec.HighWaterMark, zeroMQHighWaterMark)
	keys := newSecrets()
	processes, err := local.Start(ctx, a.dir, []local.Node{{
		Args: append(slices.Clip(a.command), spec.Pattern, strings.ToUpper(spec.Mechanism)),
		Env: []string{
			fmt.Sprint("ECHO_HWM=", spec.HighWaterMark), "ECHO_PASSWORD=" + keys.password,
			"ECHO_SECRET_KEY=" + keys.server.Z85(), "ECHO_CLIENT_KEY=" + keys.client.Public().Z85(),
		},
		Ready: "tcp://",
	}})
	if err != nil {
		return nil, err
	}
	defer processes.Stop()
	ready := strings.Fields(processes.ReadyLine(0))
	if len(ready) < 2 {
		return nil, fmt.Errorf("the echo server printed %q, and not two endpoints", ready)
	}
	a.version = strings.Join(ready[2:], " ")
	server := sockets.Server{In: ready[0], Out: ready[1], Security: keys.security(spec.Mechanism)}
	outcome, err := runSockets(ctx, server, spec, load.Hooks{Progress: progress, Watch: processes.Watch})
	if died := processes.Err(); died != nil {
		return nil, died
	}
	return outcome, err
}

// A socketSystem is an echo server or a gateway.
type socketSystem interface {
	load.System
	Handshake(context.Context, load.Spec) (time.Duration, error)
}

// runSockets times the handshakes last, so that the load meets a server that has had no other peer.
func runSockets(ctx context.Context, system socketSystem, spec load.Spec, hooks load.Hooks) (*load.Outcome, error) {
	outcome, err := load.Run(ctx, system, spec, hooks)
	if err != nil {
		return nil, err
	}
	took, err := system.Handshake(ctx, spec)
	outcome.HandshakeMS = took.Seconds() * 1e3
	return outcome, err
}

const plainUser = "bench"

// secrets last for one run.
type secrets struct {
	password       string
	server, client zmtp.Key // secret
}

func newSecrets() secrets {
	return secrets{rand.Text(), zmtp.NewSecret(), zmtp.NewSecret()}
}

// security returns the client's side of a mechanism.
func (c secrets) security(mechanism string) zmtp.Security {
	switch mechanism {
	case load.Plain:
		return zmtp.PlainClient(plainUser, c.password)
	case load.Curve:
		return zmtp.CurveClient(c.client, c.server.Public())
	}
	return nil
}

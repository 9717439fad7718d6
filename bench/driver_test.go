package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/credentials"
)

// TestMain makes the test program an external agent when it is started as one.
func TestMain(m *testing.M) {
	if os.Getenv(agent.DirVariable) == "" {
		m.Run()
	} else if agent.Serve(context.Background(), os.Stdin, os.Stdout, func(context.Context) (agent.Agent, error) { return scripted{}, nil }) != nil {
		os.Exit(1)
	}
}

// scripted does what its client's name says.
type scripted struct{}

func (scripted) Info() agent.Info { return agent.Info{Version: "scripted 1"} }

func (scripted) Close() error { return os.WriteFile(os.Args[1], nil, 0o644) }

func (scripted) Run(ctx context.Context, spec load.Spec, progress func(float64)) (*load.Outcome, error) {
	o := &load.Outcome{Spec: spec, Send: load.Flow{Records: 1000, Seconds: 1}}
	switch spec.Client {
	case "hangs":
		progress(0.5)
		<-ctx.Done()
	case "loses":
		o.Faults.Lost = 7
	case "refuses":
		return nil, errors.New("not today")
	case "tells":
		return nil, fmt.Errorf("I was given %q %q %+v", os.Args, os.Environ(), spec)
	case "syncs":
		began := time.Now()
		_ = os.Stdin.Sync() // a pipe refuses it, but only after it was held
		o.Send.Seconds = time.Since(began).Seconds()
	case "chats":
		fmt.Println("hello")
	}
	return o, nil
}

func runFile(ctx context.Context, t *testing.T, cfg Config, text string) (*Results, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "test.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	s, err := LoadScenario(path)
	if err != nil {
		t.Fatal(err)
	}
	cfg.Scenarios, cfg.Dir = []*Scenario{s}, t.TempDir()
	results, err := Run(ctx, cfg)
	if left, _ := os.ReadDir(cfg.Dir); len(left) > 0 {
		t.Errorf("left behind %v", left)
	}
	return results, err
}

func TestExternalAgentIsStoppedHoweverItsRunEnds(t *testing.T) {
	t.Parallel()
	for client, want := range map[string]string{"works": "<nil>", "loses": "7 lost", "refuses": "not today", "chats": `"hello"`, "hangs": "canceled"} {
		ctx, interrupt := context.WithCancel(t.Context())
		closed := filepath.Join(t.TempDir(), "closed")
		_, err := runFile(ctx, t, Config{Progress: func(done float64) {
			if done == 0.5 {
				interrupt()
			}
		}}, fmt.Sprintf("client: %s\nsystems: {mine: {command: [%q, %q]}}", client, os.Args[0], closed))
		interrupt()
		if _, open := os.Stat(closed); open != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s; stopping: %v", client, err, want, open)
		}
	}
}

func TestCredentialsDoNotReachAnAgent(t *testing.T) {
	t.Parallel()
	const secret = "opensesame"
	cfg := Config{Credentials: &credentials.Credentials{User: "alice", Password: func() string { return secret }}}
	_, err := runFile(t.Context(), t, cfg, fmt.Sprintf("client: tells\nsystems: {mine: {command: [%q, %q]}}", os.Args[0], filepath.Join(t.TempDir(), "closed")))
	if told := fmt.Sprint(err); !strings.Contains(told, "I was given") || strings.Contains(told, secret) {
		t.Errorf("got %.200s", told)
	}
}

func TestSystemsTakeTurnsAndStartOnce(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	_, err := runFile(t.Context(), t, Config{Log: &log}, "pattern: produce\ncount: 1\nwarmup: 0s\nsystems: {a: {agent: disk}, b: {agent: disk}}")
	turns := strings.Join(regexp.MustCompile(`\b[ab]:`).FindAllString(log.String(), -1), "")
	if err != nil || turns != "a:b:b:a:a:b:" || strings.Count(log.String(), "Starting") != 1 {
		t.Errorf("got %v\n%s", err, &log)
	}
}

func TestARunThatCouldFillTheDiskIsRefused(t *testing.T) {
	t.Parallel()
	for limit, want := range map[string]string{
		"max-bytes: 1000TB": "lower max-bytes", "set: {retention.bytes: 1000000000000000}": "lower retention.bytes",
	} {
		if _, err := runFile(t.Context(), t, Config{}, "systems: disk\n"+limit); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", limit, err)
		}
	}
}

func TestBuiltInScenariosLoad(t *testing.T) {
	for _, name := range BuiltIn() {
		if _, err := LoadScenario(name); err != nil {
			t.Error(err)
		}
	}
}

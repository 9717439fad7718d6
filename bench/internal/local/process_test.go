package local

import (
	"path/filepath"
	"testing"
)

func TestAStartedServerGetsNoCredentials(t *testing.T) {
	t.Setenv("RAFTWOOD_CLIENT_PASSWORD", "opensesame")
	t.Setenv("OTHER", "kept")
	p, err := Node{Args: []string{"sh", "-c", `echo "ready $OTHER$RAFTWOOD_CLIENT_PASSWORD"`}, Ready: "ready"}.start(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	if <-p.exited; p.line != "ready kept" {
		t.Errorf("it said %q", p.line)
	}
}

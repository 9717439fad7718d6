package node

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// The first release would show a private batch to consumers.
func TestRedriveWaitsForTheUpgrade(t *testing.T) {
	n := startLone(t, Config{MaxLevel: formats.Level1})
	_, err := admin.Wrap(n.cl).Redrive(n.ctx, "q", admin.RedriveOptions{From: "dead"})
	if !errors.Is(err, admin.ErrUnsupported) || !strings.Contains(err.Error(), "finish upgrading") {
		t.Errorf("the client got %v", err)
	}
	if _, _, err := n.queues.Redrive(n.ctx, new(queuemsg.RedriveRequest)); !errors.Is(err, kerr.UnsupportedVersion) {
		t.Errorf("the broker gave %v", err)
	}
}

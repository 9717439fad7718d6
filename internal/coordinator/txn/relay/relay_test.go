package relay

import (
	"testing"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

// Brokers of the first release send and expect these bytes.
func TestConfirmationsOnTheWire(t *testing.T) {
	for _, wire := range []string{`{}`, `{"began":7}`, `{"code":90,"message":"fenced"}`} {
		var reply confirmation
		var status rpc.Status
		if err := state.Decode([]byte("\x01"+wire), confirmRPC.Envelope(&reply, &status)); err != nil {
			t.Fatal(err)
		}
		if again := state.Encode(confirmRPC.Envelope(&reply, &status)); string(again) != "\x01"+wire {
			t.Errorf("%s came back as %q", wire, again)
		}
	}
}

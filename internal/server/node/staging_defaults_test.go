package node

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/producer"
)

// A staging topic takes no default cleanup policy, but admits records by that of its target.
func TestDelayedRecordsAreAdmittedByTheTargetsCurrentDefaults(t *testing.T) {
	c := startSettable(t, 1, Config{})
	c.create("later", []int32{0})
	p, err := producer.New(c.ctx, producer.Config{Brokers: []string{c.Addr()}, Topic: "later"})
	c.check(err)
	defer p.Close()
	expect := func(policy string, want error) {
		t.Helper()
		c.set("log.cleanup.policy=" + policy)
		if _, err := p.Send(c.ctx, producer.Message{Value: []byte("no key"), Delay: time.Minute}); !errors.Is(err, want) {
			t.Errorf("under %s, a record without a key gave %v, want %v", policy, err, want)
		}
	}
	expect("delete", nil)
	expect("compact", kerr.InvalidRecord)
	expect("delete", nil)
}

package cli

import (
	"context"
	"testing"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestBacklogEndsOnceOtherMembersHaveReadIt(t *testing.T) {
	t.Parallel()
	addrs := []string{startLoneBroker(t).Addr()}
	brokertest.CreateTopic(t, addrs, "shared", 1, nil)
	p, err := producer.New(t.Context(), producer.Config{Brokers: addrs, Topic: "shared"})
	if err != nil {
		t.Fatal(err)
	}
	for range 3 {
		p.SendAsync(t.Context(), producer.Message{Value: []byte("x")}, nil)
	}
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}

	err = (&remote{brokers: addrs}).do(t.Context(), func(ctx context.Context, a conn) error {
		b := &backlog{topic: "shared", group: "g"}
		if err := b.measure(ctx, a, nil, position{}); err != nil {
			return err
		}
		for _, committed := range []int64{0, 2, 3} {
			if err := a.Seek(ctx, "g", []admin.OffsetMove{{Topic: "shared", To: committed}}); err != nil {
				return err
			}
			if err := b.recheck(ctx, a); err != nil {
				return err
			}
			if b.cleared() != (committed == 3) {
				t.Errorf("with %d of 3 records committed, cleared is %v", committed, b.cleared())
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

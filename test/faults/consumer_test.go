//go:build faults

package faults

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestConsumerHearsOfLostRecordsAndCrossesTheirGap(t *testing.T) {
	const topic = "cached"
	s := cachingScene(t, topic)
	ctx, cancel := context.WithTimeout(t.Context(), 3*waitTimeout)
	defer cancel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func() *consumer.Consumer {
		c, err := consumer.New(ctx, consumer.Config{Brokers: s.network.addrs(), Topics: []string{topic}, Group: "group"})
		must(err)
		t.Cleanup(func() { must(c.Close()) })
		return c
	}
	expect := func(c *consumer.Consumer, value string) {
		t.Helper()
		records, err := c.Poll(ctx)
		if must(err); len(records) != 1 || string(records[0].Value) != value {
			t.Fatalf("got %+v, want %q", records, value)
		}
		must(c.Commit(ctx))
	}
	s.produce(brokertest.Client(t, s.network.addrs()), topic, "lost", 1)
	c := open()
	expect(c, "lost")

	s.cutPowerOnAll()
	_, err := c.Poll(ctx)
	if truncated, ok := errors.AsType[*consumer.TruncatedError](err); !ok || truncated.From != 1 || truncated.To != 0 {
		t.Fatalf("got %v, want a truncation from 1 to 0", err)
	}

	// The group passes the gap with no record behind it, so deleting the gap takes nothing from it.
	cl := brokertest.Client(t, s.network.addrs())
	admin := kadm.NewClient(cl)
	polled := make(chan error)
	go func() {
		_, err := c.Poll(ctx)
		polled <- err
	}()
	var committed kadm.OffsetResponses
	wait.For(t, "a commit beyond the gap", func() bool {
		committed, _ = admin.FetchOffsets(ctx, "group")
		return committed[topic][0].At > 1
	})
	must(c.Close())
	if err := <-polled; !errors.Is(err, consumer.ErrClosed) {
		t.Fatalf("the poll across the gap gave %v", err)
	}
	deleted, err := admin.DeleteRecords(ctx, committed.Offsets())
	must(errors.Join(err, deleted.Error()))
	s.produce(cl, topic, "new", 1)
	expect(open(), "new")
}

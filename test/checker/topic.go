package checker

import (
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/internal/client"
)

// Topic describes a topic with three replicas, or one on every broker if there are fewer.
type Topic struct {
	Name         string
	Partitions   int32
	SegmentBytes int // 0 for the default
	Cleaning     Cleaning
}

// Create makes the topic. Its records never expire by age.
func (t Topic) Create(ctx context.Context, addrs []string) error {
	settings := map[string]*string{"retention.ms": new("-1")}
	if t.SegmentBytes > 0 {
		settings["segment.bytes"] = new(strconv.Itoa(t.SegmentBytes))
	}
	if t.Cleaning.RetainBytes > 0 {
		settings["retention.bytes"] = new(strconv.Itoa(t.Cleaning.RetainBytes))
	}
	if t.Cleaning.LocalBytes > 0 {
		settings["remote.storage.enable"], settings["local.retention.bytes"] = new("true"), new(strconv.Itoa(t.Cleaning.LocalBytes))
	}
	if t.Cleaning.Compact {
		settings["cleanup.policy"], settings["min.cleanable.dirty.ratio"] = new("compact"), new("0.1")
	}
	cl, err := client.Connect(ctx, client.Config{Brokers: addrs})
	if err != nil {
		return err
	}
	defer cl.Close()
	if resp, err := kadm.NewClient(cl).CreateTopic(ctx, t.Partitions, -1, settings, t.Name); err != nil {
		return fmt.Errorf("create topic %s: %w %s", t.Name, err, resp.ErrMessage)
	}
	return nil
}

func (t Topic) ledgers() []*ledger {
	ledgers := make([]*ledger, t.Partitions)
	for i := range ledgers {
		ledgers[i] = newLedger(t.Name, int32(i), t.Cleaning)
	}
	return ledgers
}

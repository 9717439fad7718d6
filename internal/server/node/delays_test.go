package node

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/producer"
)

func TestIDsAndSchedulesNeedFeatureLevel2(t *testing.T) {
	n := startLone(t, Config{MaxLevel: formats.Level1})
	p, err := producer.New(n.ctx, producer.Config{Brokers: []string{n.Addr()}, Topic: "jobs"})
	n.check(err)
	defer p.Close()
	_, err = p.Send(n.ctx, producer.Message{Delay: time.Hour})
	n.check(err)
	_, sent := p.Send(n.ctx, producer.Message{Delay: time.Hour, DelayID: "a"})
	for _, err := range []error{sent, p.CancelID(n.ctx, "", "a"), p.Schedule(n.ctx, producer.Schedule{Name: "a", Every: time.Hour})} {
		if !errors.Is(err, kerr.UnsupportedVersion) || !strings.Contains(err.Error(), "finish upgrading") {
			t.Errorf("the SDK got %v", err)
		}
	}
	r := &kgo.Record{Topic: "__delay.jobs", Headers: []kgo.RecordHeader{{Key: "x-cancel-id", Value: []byte("a")}}}
	if err := n.cl.ProduceSync(n.ctx, r).FirstErr(); !errors.Is(err, kerr.UnsupportedVersion) {
		t.Errorf("a Kafka client got %v", err)
	}
}

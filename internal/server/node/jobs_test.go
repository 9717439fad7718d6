package node

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

func TestJobHeadersThroughAnUpgrade(t *testing.T) {
	dir := t.TempDir()
	n := startLone(t, Config{Dir: dir, MaxLevel: formats.Level1})
	foreign := func(topic string) error {
		headers := []kgo.RecordHeader{{Key: queuemsg.ExpiresAt, Value: []byte("1700000000")}}
		return n.cl.ProduceSync(n.ctx, &kgo.Record{Topic: topic, Headers: headers}).FirstErr()
	}
	send := func(m producer.Message) error {
		p, err := producer.New(n.ctx, producer.Config{Brokers: []string{n.Addr()}, Topic: "jobs"})
		n.check(err)
		_, err = p.Send(n.ctx, m)
		return errors.Join(err, p.Close())
	}
	bind := func() error {
		return client.SetGroupSettings(n.ctx, n.cl, "bound", map[string]*string{queuemsg.Bindings: new("a.#")})
	}
	n.check(foreign("jobs"))
	for _, err := range []error{bind(), send(producer.Message{JobID: "x"}), send(producer.Message{TTL: 1})} {
		if err == nil || !strings.Contains(err.Error(), "finish upgrading") {
			t.Errorf("at level 1: %v", err)
		}
	}

	addr := n.Addr()
	n.check(n.Close())
	ports, err := Guard{}.Bind(addr, "", "")
	n.check(err)
	n.Node, err = Start(n.ctx, Config{ID: 1, Dir: dir}, ports)
	n.check(err)
	defer func() { n.check(n.Halt()) }()
	wait.For(t, "level 2", func() bool { return n.host.FeatureLevel() == formats.Level2 })
	n.check(bind())
	n.check(foreign("jobs"))
	for _, m := range []producer.Message{{JobID: "x"}, {JobID: "x"}, {}, {Topic: "new"}} {
		n.check(send(m))
	}
	if err := foreign("new"); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a new topic answers a malformed header with %v", err)
	}
	var ran []byte
	n.check(worker.Run(n.ctx, worker.Config{Brokers: []string{addr}, Queue: "q", Topics: []string{"jobs"}, Limit: 5}, func(_ context.Context, r worker.Record) error {
		ran = append(ran, '0'+byte(r.Offset))
		return nil
	}))
	if string(ran) != "01235" {
		t.Errorf("the offsets %s ran", ran)
	}
}

package queue

import (
	"bytes"
	"testing"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestDamageAfterAReadReachesNoExcerptOrLetter(t *testing.T) {
	hosts := hosttest.Start(t, 1)
	p, err := partition.Open(partition.Config{Host: hosts.Host(1), Group: 1, Name: "jobs-0", Replicas: hosts.IDs(), Bootstrap: true})
	must(t, err)
	wait.For(t, "a leader", func() bool { _, err := p.Offsets(-1); return err == nil })
	b, err := batch.Build(batch.None, batch.Producer{ID: -1}, batch.Record{Value: []byte("first")}, batch.Record{Value: []byte("second")})
	must(t, err)
	write, err := p.Append(t.Context(), b, partition.AckAll)
	must(t, err)
	_, err = write.Wait(t.Context())
	must(t, err)

	q := &queue{replica: p, epoch: -1}
	var read partition.Records
	defer read.Release()
	source, err := q.batchAt(1, &read)
	must(t, err)
	hosts.FlipBit(1, source, 7) // the base offset, which the batch's own checksum leaves out
	hosts.FlipBit(1, []byte("second"), 0)

	var letters batch.Builder
	must(t, q.addDeadLetter(&letters, window.DeadLetter{Offset: 1}, &read, new(excerpts)))
	taken := window.Delivery{}
	taken.First, taken.Last = 1, 1
	for name, got := range map[string]batch.Batch{"letter": letters.Finish(0), "excerpt": q.excerpts.cut(source, []window.Delivery{taken})} {
		values := ""
		must(t, got.Each(func(r batch.Record) bool { values += string(r.Value); return true }))
		if values != "second" {
			t.Errorf("the %s holds %q", name, values)
		}
	}
}

func TestAnExcerptHidesNoDamage(t *testing.T) {
	b, err := batch.Build(batch.None, batch.Producer{ID: -1}, batch.Record{Value: []byte("first")}, batch.Record{Value: []byte("second")})
	if err != nil {
		t.Fatal(err)
	}
	b[bytes.Index(b, []byte("first"))] ^= 1
	if _, err := batch.Parse(new(excerpts).cut(b, make([]window.Delivery, 1))); err == nil {
		t.Error("a damaged record was given a right checksum")
	}
}

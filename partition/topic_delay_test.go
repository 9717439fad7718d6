package partition

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

func TestHiddenRecordsAreNeitherReadNorCleaned(t *testing.T) {
	settings := eager()
	settings.Delete, settings.Retention, settings.RetentionBytes, settings.Delay = true, 0, 0, time.Hour
	s := start(t, 1, settings)
	var want []string
	for i := range 20 {
		value := strings.Repeat("v", 200)
		s.produce(build(batch.None, anonymous, []batch.Record{{Time: 1, Key: []byte("k"), Value: []byte(value)}}))
		want = append(want, fmt.Sprintf("%d:k=%s", i, value))
	}
	s.clean()
	p := s.leader()
	offsets, err := p.Offsets(-1)
	must(t, err)
	equal(t, "offsets", offsets, Offsets{Epoch: offsets.Epoch})
	found, err := p.FindTime(-1, 0)
	must(t, err)
	equal(t, "by time", found, notFound)
	_, err = p.DeleteRecords(t.Context(), 1)
	refused(t, err, kerr.OffsetOutOfRange)

	// Their own timestamps are decades old, but retention counts from now.
	wake := make(chan struct{}, 1)
	p.Watch(wake)
	s.configure(func(s *topic.Settings) {
		s.Compact, s.Retention, s.RetentionBytes, s.Delay = false, time.Hour, -1, time.Nanosecond
	})
	equal(t, "wake-ups for a shorter delay", len(wake), 1)
	s.clean()
	equal(t, "records", consume(t, p), strings.Join(want, " "))
}

func TestHeldBackTransactionsShowInTurn(t *testing.T) {
	settings := keepAll()
	settings.Delay = 100 * time.Millisecond
	s := start(t, 1, settings)
	aborted, committed, open := s.transactor(1), s.transactor(2), s.transactor(3)
	p, wake, began := s.leader(), make(chan struct{}, 1), time.Now()
	aborted.send("a=1")
	committed.send("b=2")
	aborted.end(false)
	committed.end(true)
	open.send("c=3")

	p.Watch(wake)
	for {
		offsets, err := p.Offsets(-1)
		must(t, err)
		if offsets.LastStable > offsets.HighWatermark || offsets.HighWatermark > 0 && time.Since(began) < settings.Delay {
			t.Fatalf("%+v after %v", offsets, time.Since(began))
		}
		if offsets.HighWatermark == 5 {
			equal(t, "the last stable offset", offsets.LastStable, 4)
			break
		}
		<-wake
	}
	equal(t, "records", consumeCommitted(t, p, 1), "1:b=2")
}

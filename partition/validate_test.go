package partition

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

func TestTimeLimitsAtTheirEdges(t *testing.T) {
	const now, none = 1000, math.MaxInt64
	for _, c := range []struct {
		before, after, time int64
		refused             bool
	}{
		{10, 20, 990, false}, {10, 20, 989, true}, {10, 20, 1020, false}, {10, 20, 1021, true},
		{0, 0, now, false}, {0, 0, -1, false}, {none, 0, 0, false}, {0, none, math.MaxInt64, false},
		{10, 20, math.MinInt64, true}, {10, 20, math.MaxInt64, true},
	} {
		err := checkRecord(&topic.Admission{LimitTimes: true, MaxBefore: c.before, MaxAfter: c.after}, batch.Record{Time: c.time}, now)
		if errors.Is(err, kerr.InvalidTimestamp) != c.refused {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

// A refusal would have its producer report a stored record as lost, or send it anew.
func TestARetryIsAcknowledgedOnceItsTimestampIsTooOld(t *testing.T) {
	s := start(t, 1, keepAll())
	dated := func(sequence int32) batch.Batch {
		return build(batch.None, batch.Producer{ID: 1, Sequence: sequence}, []batch.Record{{Time: 1, Key: []byte("a")}})
	}
	s.produce(dated(0))
	s.configure(func(s *topic.Settings) {
		s.Admission = topic.Admission{LimitTimes: true, MaxBefore: time.Hour.Milliseconds()}
	})
	equal(t, "the retry's offset", s.produce(dated(0)).Offset, 0)
	_, err := write(t.Context(), s.leader(), dated(1), AckAll)
	refused(t, err, kerr.InvalidTimestamp)
	s.produce(sequenced(1, 0, 1, "b"))
	s.converge("0:a 1:b")
}

// Until then an operator may have had no chance to set delay.headers=ignore.
func TestDelayHeadersAreRefusedOnlyFromLevel2(t *testing.T) {
	t.Parallel()
	settings := keepAll()
	settings.Admission.RefuseDelays = true
	hosts := hosttest.Start(t, 1, func(c *replication.Config) { c.MaxLevel = formats.Level1 })
	s := openOn(t, hosts, 1, settings)
	delayed := func(sequence int32) batch.Batch {
		var built batch.Builder
		built.Add(batch.Record{Key: []byte("a")}, batch.Header{Name: delaymsg.Delay, Value: []byte("5")})
		b := built.Finish(1)
		b.SetProducer(batch.Producer{ID: 1, Sequence: sequence})
		return b
	}
	s.produce(delayed(0))

	must(t, hosts.Host(1).SetFeatureLevel(formats.Level2))
	equal(t, "the offset of a retry from before", s.produce(delayed(0)).Offset, 0)
	_, err := write(t.Context(), s.leader(), delayed(1), AckAll)
	refused(t, err, kerr.InvalidRecord)

	s.configure(func(s *topic.Settings) { s.Admission.RefuseDelays = false })
	s.produce(delayed(1))
	s.converge("0:a 1:a")
}

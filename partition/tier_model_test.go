package partition

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

var seamSeeds = flag.Uint64("seam.seeds", 2, "histories that TestTheSeamAgainstAModel runs")

// seamModel is a partition as a plain list, with no disk and no store.
type seamModel struct {
	start   int64
	records []seamRecord // by offset
}

type seamRecord struct {
	text            string
	time            int64
	epoch           int32
	producer        int64 // while its transaction is open, or 0
	hidden, aborted bool  // private batches and markers are hidden
	marker          bool
}

func (m *seamModel) end(producer int64, commit bool) {
	for i := range m.records {
		if r := &m.records[i]; r.producer == producer {
			r.producer, r.aborted = 0, !commit
		}
	}
}

func (m *seamModel) committed() string {
	var out []string
	for offset, r := range m.records {
		if r.producer != 0 {
			break
		}
		if int64(offset) >= m.start && !r.hidden && !r.aborted {
			out = append(out, fmt.Sprintf("%d:%s", offset, r.text))
		}
	}
	return spaced(out)
}

func (m *seamModel) findTime(ms int64) Found {
	for offset, r := range m.records {
		if int64(offset) >= m.start && (!r.hidden || r.marker) && r.time >= ms {
			return Found{int64(offset), r.time, r.epoch}
		}
	}
	return notFound
}

func (m *seamModel) findMaxTime() Found {
	best := notFound
	for found := m.findTime(0); found != notFound; found = m.findTime(found.Time + 1) {
		best = found
	}
	return best
}

func (m *seamModel) check(t *testing.T, s *tieredSet, random *rand.Rand) {
	t.Helper()
	s.committedIs("the committed records", m.committed())
	for range 5 {
		ms := time.Now().UnixMilli() - random.Int64N(200_000)
		found, err := s.leader().FindTime(-1, ms)
		must(t, err)
		equal(t, fmt.Sprint("the record at time ", ms), found, m.findTime(ms))
	}
	found, err := s.leader().FindMaxTime(-1)
	must(t, err)
	equal(t, "the newest record", found, m.findMaxTime())
}

func TestTheSeamAgainstAModel(t *testing.T) {
	for seed := range *seamSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onTiered(t, 3, evictAll(), func(t *testing.T, s *tieredSet) { runSeam(t, s, seed) })
		})
	}
}

func runSeam(t *testing.T, s *tieredSet, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 20))
	var m seamModel
	transactors := []*transactor{s.transactor(1), s.transactor(2)}
	add := func(r seamRecord) {
		r.epoch = s.leader().leader.Load().epoch
		m.records = append(m.records, r)
	}
	// calm ends the faults of the store, and waits out the failures that the caches remember.
	calm := func() {
		s.store.Heal()
		_, err := s.store.ApplyLate()
		must(t, err)
		s.rounds(time.Second)
	}
	settled := func() {
		s.awaitInSync(3)
		s.roundsUntil("the preferred leader", func() bool { return s.leaderID() == 1 })
	}
	settled()
	for step := range 120 {
		text, now := fmt.Sprintf("k=%0*d", random.IntN(200), step), time.Now().UnixMilli()
		x := transactors[random.IntN(len(transactors))]
		switch choice := random.IntN(100); {
		case choice < 30:
			written := records(text, text, text)[:1+random.IntN(3)]
			for i := range written {
				written[i].Time -= random.Int64N(100_000)
				add(seamRecord{text: text, time: written[i].Time})
			}
			s.produce(build(batch.None, anonymous, written))
		case choice < 45:
			x.send(text)
			add(seamRecord{text: text, time: now, producer: x.from.ID})
		case choice < 60:
			commit := random.IntN(2) == 0
			x.end(commit)
			m.end(x.from.ID, commit)
			add(seamRecord{time: now, hidden: true, marker: true})
		case choice < 65:
			s.producePrivate(plain(text))
			add(seamRecord{hidden: true})
		case choice < 80:
			s.rounds(time.Duration(random.IntN(1500)) * time.Millisecond)
		case choice < 85:
			s.store.Random(random.Uint64(), 0.3)
		case choice < 87:
			offsets, err := s.leader().Offsets(-1)
			must(t, err)
			m.start, err = s.leader().DeleteRecords(t.Context(), min(offsets.LastStable, m.start+random.Int64N(10)))
			must(t, err)
		case choice < 90:
			s.reboot(s.leaderID())
			settled()
		case choice < 92:
			s.replace(s.followerID())
			settled()
		default:
			calm()
			s.sweep()
			m.check(t, s, random)
		}
	}
	calm()
	for _, x := range transactors {
		now := time.Now().UnixMilli()
		x.end(false)
		m.end(x.from.ID, false)
		add(seamRecord{time: now, hidden: true, marker: true})
	}
	s.drain()
	equal(t, "the end of the objects", contiguous(t, s.sweep()), int64(len(m.records)))
	s.reboot(1)
	settled()
	m.check(t, s, random)
}

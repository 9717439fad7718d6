package partition

import (
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

// Found is a record found by its timestamp. If there is none, every field is -1.
type Found struct {
	Offset, Time int64
	Epoch        int32 // in which the record was appended
}

var notFound = Found{Offset: -1, Time: -1, Epoch: -1}

// FindTime returns the first record below the high watermark whose timestamp is at least ms.
// Like FindMaxTime and EpochEnd, it may wait for the object store.
func (p *Partition) FindTime(epoch int32, ms int64) (Found, error) {
	return p.find(epoch, func(lg *log.Log, within Offsets) (Found, error) { return p.findTime(lg, within, ms) })
}

// FindMaxTime returns the first record with the greatest timestamp below the high watermark.
func (p *Partition) FindMaxTime(epoch int32) (Found, error) { return p.find(epoch, p.findMaxTime) }

func (p *Partition) find(epoch int32, search func(*log.Log, Offsets) (Found, error)) (Found, error) {
	within, err := p.Offsets(epoch)
	if err != nil {
		return notFound, err
	}
	lg := p.group.Log()
	if lg == nil {
		return notFound, p.notLeader()
	}
	found, err := search(lg, within)
	if err != nil {
		return notFound, p.readError(err)
	}
	return found, nil
}

// findTime treats an entry's Time as an upper bound, since the record that set
// it may have been compacted away or lie before the start.
func findTime(lg *log.Log, within Offsets, ms int64) (Found, error) {
	var view log.View
	defer view.Release()
	found := notFound
	for from := within.Start; found == notFound && from < within.HighWatermark; view.Release() {
		offset, ok, err := lg.FindTime(ms, from)
		if err != nil || !ok || offset >= within.HighWatermark {
			return notFound, err
		}
		if err := lg.ReadOffset(&view, offset, within.HighWatermark, 1); err != nil || len(view.Entries) == 0 {
			return notFound, err
		}
		e := view.Entries[0]
		if found, err = findTimeInBatch(e.Data, from, ms); err != nil {
			return notFound, err
		}
		from = endOf(e)
	}
	return found, nil
}

func findTimeInBatch(b batch.Batch, from, ms int64) (Found, error) {
	found := notFound
	if b.IsPrivate() {
		return found, nil
	}
	err := b.Each(func(r batch.Record) bool {
		if r.Offset >= from && r.Time >= ms {
			found = Found{Offset: r.Offset, Time: r.Time, Epoch: b.LeaderEpoch()}
		}
		return found == notFound
	})
	return found, err
}

// findMaxTime first tries the greatest timestamp that any segment or object lists, which nearly always
// belongs to a record within the bounds. Otherwise it does a binary search below that.
func (p *Partition) findMaxTime(lg *log.Log, within Offsets) (Found, error) {
	ceiling := int64(-1)
	for _, s := range lg.Segments() {
		if s.NextOffset > within.Start {
			ceiling = max(ceiling, s.MaxTime)
		}
	}
	catalog, _, _ := p.tiered() // after the segments, any of which it may have replaced
	ceiling = max(ceiling, catalog.MaxTime())
	best := notFound
	for ms := ceiling; best.Time < ceiling; ms = ceiling - (ceiling-(best.Time+1))/2 {
		found, err := p.findTime(lg, within, ms)
		switch {
		case err != nil:
			return notFound, err
		case found == notFound:
			ceiling = ms - 1
		default:
			best = found
		}
	}
	return best, nil
}

// EpochEnd answers OffsetForLeaderEpoch. It returns the greatest leader epoch up to asked, and the
// offset at which that ended; for the current epoch, that is the log end offset. Both are -1 if
// asked is negative or has not begun.
func (p *Partition) EpochEnd(epoch, asked int32) (found int32, endOffset int64, err error) {
	l, err := p.serving(epoch)
	if err != nil || asked < 0 || asked > l.epoch {
		return -1, -1, err
	}
	term, endOffset, ok := p.group.TermEnd(uint64(asked))
	if !ok {
		return -1, -1, p.notLeader()
	}
	return p.epochEndInStore(asked, int32(term), endOffset)
}

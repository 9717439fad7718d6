package delayq

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/partition"
)

// These limit the open batches of one payloads. A single batch may exceed maxOpenBytes.
const (
	maxOpenBatches = 4096
	maxOpenBytes   = 16 << 20
	maxOpenRounds  = 30 // of closeIdle
)

var errGone = errors.New("the log no longer has it")

// payloads reads staged records by offset. Records come due in any order, so it
// keeps their batches open: otherwise each would cost a check of its whole batch.
type payloads struct {
	from    *partition.Partition
	open    []*openBatch // by offset
	bytes   int
	scratch []byte // holds the last record read
}

type openBatch struct {
	first, end int64
	appendedAt int64
	view       log.View
	index      *batch.Index
	used       bool // since the last closeIdle
	rounds     int  // the calls of closeIdle since it was opened
}

// read returns a record that is valid until the next call of any method. It returns a checked copy,
// because the file can be damaged while its batch is open, and a release would give the damaged
// bytes a valid checksum.
func (p *payloads) read(offset int64) (r batch.Record, err error) {
	b, err := p.batchAt(offset)
	if err == nil {
		b.used = true
		err = vfs.SurviveFaults(func() (err error) {
			var ok bool
			if r, ok, err = b.index.Record(offset, &p.scratch); err == nil && !ok {
				return errGone
			}
			return err
		})
	}
	if err != nil {
		return batch.Record{}, fmt.Errorf("read the staged record at offset %d: %w", offset, err)
	}
	return r, nil
}

func (p *payloads) place(offset int64) int {
	return sort.Search(len(p.open), func(i int) bool { return p.open[i].end > offset })
}

func (p *payloads) batchAt(offset int64) (*openBatch, error) {
	if i := p.place(offset); i < len(p.open) && p.open[i].first <= offset {
		return p.open[i], nil
	}
	b := new(openBatch)
	err := p.from.ReadLocal(&b.view, offset)
	if err != nil {
		return nil, err
	}
	if len(b.view.Entries) == 0 {
		return nil, errGone
	}
	e := b.view.Entries[0]
	b.first, b.end, b.appendedAt = e.Offset, e.Offset+int64(e.Count), e.AppendedAt
	err = vfs.SurviveFaults(func() (err error) {
		// Later reads are checked against the bytes that the index saw, so verify the entry's
		// checksum after building the index.
		if b.index, err = batch.Batch(e.Data).Index(); err == nil && log.Checksum(e.Data) != e.Sum {
			return log.ErrDamaged
		}
		return err
	})
	if err != nil {
		b.view.Release()
		return nil, err
	}
	p.bytes += b.index.HeapBytes()
	for len(p.open) >= maxOpenBatches || len(p.open) > 0 && p.bytes > maxOpenBytes {
		i := rand.N(len(p.open))
		p.release(p.open[i])
		p.open = slices.Delete(p.open, i, i+1)
	}
	p.open = slices.Insert(p.open, p.place(offset), b)
	return b, nil
}

func (p *payloads) release(b *openBatch) {
	p.bytes -= b.index.HeapBytes()
	b.view.Release()
}

// closeIdle closes the batches that have not been read since the last call. An open
// batch keeps its segment's disk space, even once that is deleted. So old batches are closed too,
// since a schedule may read one for ever.
func (p *payloads) closeIdle() {
	p.scratch = nil
	p.open = slices.DeleteFunc(p.open, func(b *openBatch) bool {
		b.rounds++
		idle := !b.used || b.rounds >= maxOpenRounds
		if b.used = false; idle {
			p.release(b)
		}
		return idle
	})
}

func (p *payloads) close() {
	for _, b := range p.open {
		p.release(b)
	}
	p.open = nil
}

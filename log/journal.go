package log

import (
	"errors"
	"sync"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// A journal record holds the log's salt, a segment's id and a position, and then the segment's
// bytes from that position.
const placeBytes = 4 + 8 + 8

// Journal is a log's part of a journal that many logs share. The log never overlaps its calls.
type Journal interface {
	// RecordLimit returns the size up to which copying bytes to the journal is cheaper than syncing
	// their segment.
	RecordLimit() int64
	// Write reports whether it has made the record durable. It keeps no reference to it.
	Write(record []byte) bool
	// Records visits the records that may be on the disk and are not released, oldest first.
	Records(visit func(record []byte) error) error
	// Release drops the records written so far.
	Release()
}

// Persist makes entries durable, like Sync, in whichever way is cheaper. If few bytes are waiting
// it copies them to the journal, where they share one sync with those of other logs. The journal
// keeps them until the next Sync.
func (l *Log) Persist(index uint64) error { return l.await(index, &l.durable.NextIndex, l.persist) }

var recordPool = sync.Pool{New: func() any { return new([]byte) }}

// persist runs under syncMu, so that no roll or DropTail can replace the segment while its record
// is written.
func (l *Log) persist() error {
	l.mu.Lock()
	s := l.last()
	from, end := l.durable.Position, s.End
	synced := l.unsynced == nil // by the Append itself
	l.mu.Unlock()
	if l.journal == nil || synced || from == end.Position || end.Position-from > l.journal.RecordLimit() {
		return l.flush()
	}
	record := recordPool.Get().(*[]byte)
	defer recordPool.Put(record)
	*record = le.AppendUint64(le.AppendUint64(le.AppendUint32((*record)[:0], l.salt), s.ID), uint64(from))
	switch err := l.copyEntries(record, s, from, end.Position); {
	case errors.Is(err, ErrDamaged):
		// These entries were never durable, so the next Open drops them as a torn tail.
		return l.fail(errors.New(err.Error()))
	case err != nil || !l.journal.Write(*record):
		return l.flush()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.durable = end
	return nil
}

// copyEntries checks what it copies, since the kernel drops pages that it fails to write back.
func (l *Log) copyEntries(to *[]byte, s *segment, from, end int64) error {
	return l.scan(s, from, end, func(scan *scanner) error {
		scan.warm = from // they have just been written
		for scan.next() {
			*to = append(append(*to, scan.header[:]...), scan.entry.Data...)
			if scan.entry.Data = (*to)[len(*to)-len(scan.entry.Data):]; !scan.checkData() {
				break
			}
		}
		return scan.err
	})
}

// Replay writes the journal's records into the log in cfg.Dir, which must not be open,
// syncs them and releases them. Open does that too.
//
// Only the records of this log's last segment count. Any other segment was synced when it was
// sealed, and no position is written twice, so a replay can neither undo a DropTail nor
// touch a log that has taken this one's place. If the log is missing or damaged, the
// records are released all the same, and Open tells what is wrong.
func Replay(cfg Config) error {
	l := newLog(cfg)
	if l.journal == nil || l.readOnly {
		return nil
	}
	r := replay{log: l}
	defer r.close()
	var unusable bool
	err := l.journal.Records(func(record []byte) error {
		err := r.add(record)
		unusable = missing(err) || errors.Is(err, ErrDamaged)
		return err
	})
	if err == nil && r.file != nil {
		if err = r.write(); err == nil {
			err = r.file.Sync()
		}
	}
	if err != nil && !unusable {
		return err
	}
	l.journal.Release()
	return nil
}

// replay gathers adjacent records into one write.
type replay struct {
	log      *Log
	segment  uint64
	file     vfs.File // nil before the first record
	position int64
	run      []byte
}

func (r *replay) add(record []byte) error {
	if r.file == nil {
		m, err := r.log.readManifest()
		if err != nil {
			return err
		}
		r.log.salt, r.segment = m.salt, m.segments[len(m.segments)-1].ID
		if r.file, err = r.log.openExisting(fileName(r.segment, dataSuffix)); err != nil {
			return err
		}
	}
	if len(record) < placeBytes || le.Uint32(record) != r.log.salt || le.Uint64(record[4:]) != r.segment {
		return nil
	}
	if position := int64(le.Uint64(record[12:])); position != r.position+int64(len(r.run)) || len(r.run) >= redoChunk {
		if err := r.write(); err != nil {
			return err
		}
		r.position, r.run = position, r.run[:0]
	}
	r.run = append(r.run, record[placeBytes:]...)
	return nil
}

func (r *replay) write() error {
	if len(r.run) == 0 {
		return nil
	}
	_, err := r.file.WriteAt(r.run, r.position)
	return err
}

func (r *replay) close() {
	if r.file != nil {
		_ = r.file.Close() // a sync has told of any error
	}
}

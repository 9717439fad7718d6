package journal

import "time"

const (
	// bytesPerMillisecond is what a modest disk writes. A record is worth writing a second
	// time if that takes less than a sync of its own.
	bytesPerMillisecond = 128 << 10
	// The limit on records stays between these.
	leastRecordLimit, mostRecordLimit = 32 << 10, 1 << 20
	// A sync of more than timedBytes tells more of the disk's rate than of its delay.
	timedBytes = 64 << 10
)

// SyncTime returns how long the disk has lately taken over a small sync, at best.
func (j *Journal) SyncTime() time.Duration { return time.Duration(j.syncTime.Load()) }

// RecordLimit returns the size above which the owner had better sync the data by itself.
func (s Stream) RecordLimit() int64 {
	return min(max(s.journal.SyncTime().Microseconds()*bytesPerMillisecond/1000, leastRecordLimit), mostRecordLimit)
}

// sync follows a write of so many bytes, and needs writer. The time that it notes falls
// at once and rises slowly, since a busy processor makes any one sync look long.
func (j *Journal) sync(bytes int) error {
	began := time.Now()
	err := j.file.Sync()
	if took, known := time.Since(began), j.SyncTime(); err == nil && bytes <= timedBytes {
		if known > 0 {
			took = min(took, known+known/16+time.Microsecond)
		}
		j.syncTime.Store(int64(max(took, 1)))
	}
	return err
}

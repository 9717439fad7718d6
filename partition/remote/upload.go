package remote

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

const (
	// MaxPipelined is how many objects a partition may upload ahead of its catalog.
	MaxPipelined = 8
	// A broker's uploads hold at most maxUploadBytes. Each counts for at least a maxUploads-th of that.
	maxUploadBytes = 64 << 20
	maxUploads     = 32
)

// uploadPause is how long a failed upload keeps its memory from the next. Otherwise thousands of
// partitions would pack objects at full speed for a store that is down.
var uploadPause = notify.Backoff{Min: 10 * time.Millisecond, Max: time.Second}

// Upload is an object of records that is being packed. It must end with Put or Abandon.
type Upload struct {
	log    *Log
	weight int64
	item   Item
	data   []byte
	index  index

	block        blockEntry // the one being filled
	aborted      []byte     // its list, without the count
	abortedCount int64
}

// Begin waits until the broker has the memory for an object of about so many bytes. The name
// lacks End and Sum.
func (l *Log) Begin(ctx context.Context, name Name, size int) (*Upload, error) {
	t := l.tier
	u := &Upload{log: l, weight: min(max(int64(size), t.uploadBytes/maxUploads), t.uploadBytes)}
	if err := t.uploadMemory.Acquire(ctx, u.weight); err != nil {
		return nil, err
	}
	u.item = Item{Name: name, objects: 1, maxTime: -1, newest: math.MinInt64}
	u.item.End = name.First
	u.data = t.objectBuffers.get(size + size/64)[:0]
	return u, nil
}

// End returns the offset after the batches so far.
func (u *Upload) End() int64 { return u.item.End }

// Fits reports whether the object has room for an entry. An empty one has room for any.
func (u *Upload) Fits(e log.Entry) bool {
	return len(u.data) == 0 || len(u.data)+len(u.aborted)+len(e.Data) <= u.log.tier.cfg.ObjectBytes
}

// Add copies the next batch, and checks the copy against e.Sum. abortedFrom is as in Batch, and
// retainedFrom is the time from which the batch's retention counts, in Unix nanoseconds.
func (u *Upload) Add(e log.Entry, abortedFrom, retainedFrom int64) error {
	if u.block.batches > 0 && int(u.block.batchBytes)+len(u.aborted)+len(e.Data) > u.log.tier.blockBytes() {
		u.sealBlock()
	}
	start := len(u.data)
	fault := vfs.SurviveFaults(func() error {
		u.data = append(u.data, e.Data...)
		return nil
	})
	if fault != nil || log.Checksum(u.data[start:]) != e.Sum {
		return fmt.Errorf("%w: the data of entry %d is unreadable or has a wrong checksum", log.ErrDamaged, e.Index)
	}
	b, block, it := batch.Batch(u.data[start:]), &u.block, &u.item
	if block.batches == 0 {
		*block = blockEntry{position: int64(start), maxTime: -1, private: true}
	}
	block.sum = crc32.Update(block.sum, castagnoli, b) // while the copy is in the processor's cache
	if abortedFrom >= 0 {
		u.aborted = codec.Append(u.aborted, block.batches, b.BaseOffset()-abortedFrom)
		u.abortedCount++
	}
	block.batches++
	block.batchBytes += int64(len(b))
	block.end = b.LastOffset() + 1
	if !b.IsPrivate() {
		block.private, block.maxTime = false, max(block.maxTime, e.Time)
	}
	if epoch := int32(e.Term); len(u.index.epochs) == 0 || epoch != it.lastEpoch {
		u.index.epochs, it.lastEpoch = append(u.index.epochs, epochStart{epoch, e.Offset}), epoch
	}
	it.End, it.maxTime, it.newest = block.end, max(it.maxTime, block.maxTime), max(it.newest, retainedFrom)
	return nil
}

func (u *Upload) sealBlock() {
	start := len(u.data)
	u.data = append(codec.Append(u.data, u.abortedCount), u.aborted...)
	u.block.sum = crc32.Update(u.block.sum, castagnoli, u.data[start:])
	u.block.size = int64(len(u.data)) - u.block.position
	u.index.blocks = append(u.index.blocks, u.block)
	u.block, u.aborted, u.abortedCount = blockEntry{}, u.aborted[:0], 0
}

// Abandon ends the upload without storing anything.
func (u *Upload) Abandon() {
	u.log.tier.objectBuffers.put(u.data)
	u.log.tier.uploadMemory.Release(u.weight)
}

// Put stores the object, which must have a batch, and returns the item to Record. floor is the
// offset, at most End, to which retention may raise the log start once the object has expired.
func (u *Upload) Put(ctx context.Context, floor int64) (Item, error) {
	t := u.log.tier
	u.sealBlock()
	indexAt := len(u.data)
	u.data = u.index.encode(u.data)
	u.item.floor, u.item.oldest, u.item.bytes = floor, u.item.newest, int64(len(u.data))
	it, err := u.log.put(ctx, u.item, u.data, indexAt)
	if err == nil {
		t.uploadFailures.Store(0)
		t.objectBuffers.put(u.data)
	} else if ctx.Err() == nil {
		notify.Sleep(ctx, uploadPause.Delay(int(t.uploadFailures.Add(1))), nil)
	}
	t.uploadMemory.Release(u.weight)
	return it, err
}

// NeedsPage reports whether a catalog has grown enough for PutPage.
func (l *Log) NeedsPage(c Catalog) bool { return c.overflow(l.tier.cfg.Fanout) != nil }

// PutPage stores some of a catalog's items as an index page, and returns the item to Record.
// NeedsPage must be true.
func (l *Log) PutPage(ctx context.Context, c Catalog, term, owner uint64) (Item, error) {
	items := c.overflow(l.tier.cfg.Fanout)
	page := sumUp(items)
	page.Serial, page.Term, page.Owner = c.Serial, term, owner
	return l.put(ctx, page, encodePage(items), 0)
}

// put stores an object and reads its index back. Local data is deleted on the strength of this,
// so a store that takes objects but does not return them must fail here.
func (l *Log) put(ctx context.Context, it Item, data []byte, indexAt int) (Item, error) {
	t, index := l.tier, data[indexAt:]
	it.size, it.indexBytes, it.Sum = int64(len(data)), int64(len(index)), indexSum(index)
	key := l.prefix + it.String()
	err := t.call(ctx, len(data), func(ctx context.Context) error {
		if err := t.cfg.Store.Put(ctx, key, data); err != nil {
			return err
		}
		stored := make([]byte, len(index))
		err := t.cfg.Store.ReadAt(ctx, key, stored, int64(indexAt))
		if err == nil && !bytes.Equal(stored, index) {
			err = errDamaged
		}
		if err != nil {
			return fmt.Errorf("read it back: %w", err)
		}
		return nil
	})
	if err != nil {
		if ctx.Err() == nil {
			t.uploadErrors.Add(1)
		}
		return Item{}, fmt.Errorf("upload offsets %d to %d to %s: %w", it.First, it.End-1, t.cfg.Store, err)
	}
	t.uploads.Add(1)
	t.uploadedBytes.Add(it.size)
	return it, nil
}

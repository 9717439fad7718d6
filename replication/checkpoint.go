package replication

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// checkpoint is a replica's state after a committed entry. A restart replays
// only the entries after it.
type checkpoint struct {
	logEnd
	state []byte
}

func bootstrapCheckpoint(voters []int32) checkpoint {
	c := bootstrapConfiguration(voters)
	return checkpoint{logEnd: logEnd{terms: bootstrapTerms, index: bootstrapIndex, configuration: c, previousConfiguration: c}}
}

// checkpointHeader precedes the terms, the configuration and the state.
type checkpointHeader struct {
	Index      uint64
	Offset     int64
	AppendedAt int64
	Terms      uint32
}

func (c checkpoint) encode() []byte {
	header := checkpointHeader{Index: c.index, Offset: c.offset, AppendedAt: c.appendedAt, Terms: uint32(len(c.terms))}
	version, data := plainVersion, pack(nil, &header)
	if slices.ContainsFunc(c.terms, func(t termStart) bool { return t.AppendedAt != 0 }) {
		version, data = leveledVersion, pack(data, c.terms)
	} else {
		for _, t := range c.terms {
			data = pack(data, &t.termPlace)
		}
	}
	return seal(version, c.configuration.encode(data), c.state)
}

func decodeTerms(version uint16, data []byte, count uint32) (terms, []byte, error) {
	if version == leveledVersion {
		return unpackSlice[termStart](data, count)
	}
	places, rest, err := unpackSlice[termPlace](data, count)
	list := make(terms, len(places))
	for i, place := range places {
		list[i].termPlace = place
	}
	return list, rest, err
}

func decodeCheckpoint(sealed []byte) (checkpoint, error) {
	var header checkpointHeader
	data, err := unseal(sealed)
	if err == nil {
		data, err = unpack(data, &header)
	}
	c := checkpoint{logEnd: logEnd{index: header.Index, offset: header.Offset, appendedAt: header.AppendedAt}}
	if err == nil {
		c.terms, data, err = decodeTerms(binary.LittleEndian.Uint16(sealed), data, header.Terms)
	}
	if err == nil {
		c.configuration, c.state, err = decodeConfiguration(data)
		c.previousConfiguration = c.configuration
	}
	if err == nil && (len(c.terms) == 0 || c.terms[0].Index > c.index) {
		err = fmt.Errorf("no term covers index %d", c.index)
	}
	if err != nil {
		return checkpoint{}, fmt.Errorf("checkpoint: %w", err)
	}
	return c, nil
}

func writeCheckpoint(fs vfs.FS, dir string, c checkpoint) error {
	return vfs.WriteFile(fs, filepath.Join(dir, checkpointFile), c.encode())
}

func readCheckpoint(fs vfs.FS, dir string) (checkpoint, error) {
	return readCheckpointFile(fs, filepath.Join(dir, checkpointFile))
}

func readCheckpointFile(fs vfs.FS, path string) (checkpoint, error) {
	sealed, err := vfs.ReadFile(fs, path)
	if err != nil {
		return checkpoint{}, err
	}
	return decodeCheckpoint(sealed)
}

// An entry's weight is its size plus entryWeight, and estimates the cost of replaying it. A checkpoint is
// due when the entries since the last one weigh more than their storage's limit, or more than idleWeight
// after a long pause. They must also outweigh the last checkpoint, which bounds the checkpoints' share of
// the disk's work.
const (
	entryWeight            = 256
	recordLogWeight        = 32 << 20
	stateLogWeight         = 1 << 20
	idleWeight             = 256 << 10
	idleCheckpointInterval = 20 * time.Second
	// On a full disk, a StateLog of this size is checkpointed and dropped, at most once an interval.
	fullDiskLogBytes           = 64 << 10
	fullDiskCheckpointInterval = time.Second
)

// The last followerCacheBytes of a follower's log stay in the page cache, for the consumers that it gets
// if it becomes leader. Nobody reads the rest, which would crowd out the leaders' records.
const followerCacheBytes = 8 << 20

// checkpointDue is called by the supervisor.
func (r *replica) checkpointDue(now time.Time) bool {
	if r.shouldDropLog() && now.Sub(r.checkpointing.began) > fullDiskCheckpointInterval {
		return true
	}
	limit := int64(stateLogWeight)
	if r.cfg.Storage == RecordLog {
		limit = recordLogWeight
	}
	if now.Sub(r.checkpointing.began) > idleCheckpointInterval {
		limit = idleWeight
	}
	return r.unsavedWeight.Load() > max(limit, r.savedBytes.Load())
}

// shouldDropLog reports whether dropping the log would make room on a full disk.
func (r *replica) shouldDropLog() bool {
	return r.cfg.Storage == StateLog && r.host.space.full.Load() && r.store.Bounds().Bytes > max(fullDiskLogBytes, r.savedBytes.Load())
}

// capture returns the state as of the last entry applied. It fails after ErrUnknownEntry, since that entry
// may have been applied in part.
func (r *replica) capture() (checkpoint, error) {
	at, encode, err := r.freeze()
	if err != nil {
		return checkpoint{}, err
	}
	return checkpoint{logEnd: at, state: encode()}, nil
}

// freeze is the part of capture during which no entry can be applied.
func (r *replica) freeze() (at logEnd, encode func() []byte, err error) {
	r.applying.Lock()
	defer r.applying.Unlock()
	if r.outdated.Load() {
		return logEnd{}, nil, errStopped
	}
	at = r.applied
	if at.terms = at.terms.from(r.store.Bounds().FirstIndex - 1); r.host.FeatureLevel() < formats.Level2 {
		at.terms = at.terms.undated()
	}
	return at, r.cfg.Machine.Freeze(), nil
}

// saveThrough makes sure that a stored checkpoint covers an applied index.
func (r *replica) saveThrough(index uint64) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	if r.savedIndex >= index {
		return nil
	}
	weight := r.unsavedWeight.Load()
	c, err := r.capture()
	if err != nil {
		return err
	}
	if err := r.store.syncThrough(c.index); err != nil {
		r.failIfFatal(err)
		return err
	}
	keepReplaced := r.planEarlier()
	if err := r.withReserve(func() error { return writeCheckpoint(r.host.cfg.FS, r.dir, c) }); err != nil {
		return err
	}
	keepReplaced()
	r.savedIndex = c.index
	r.savedBytes.Store(int64(len(c.state)))
	r.unsavedWeight.Add(-weight)
	if r.cfg.Storage == RecordLog && r.leaderTerm.Load() == nil && r.readInTerm.Load() != c.term() {
		r.segments.Evict(followerCacheBytes, weight+followerCacheBytes)
	}
	return nil
}

func (r *replica) saveInBackground() {
	err := r.saveApplied()
	if err == nil && r.shouldDropLog() && len(r.segments.Segments()) == 1 {
		// Under steady writes, a segment can be dropped only after it is sealed.
		err = r.withReserve(r.segments.Roll)
		r.failIfFatal(err)
	}
	if err != nil && r.ctx.Err() == nil {
		r.logger.Warn("cannot store a checkpoint", "cause", err)
		notify.Sleep(r.ctx, time.Second, nil)
	}
}

// saveApplied stores a checkpoint of all that is applied. It then drops the entries that only
// serve to build the state.
func (r *replica) saveApplied() error {
	index := r.appliedIndex.Load()
	if err := r.saveThrough(index); err != nil || r.cfg.Storage == RecordLog {
		return err
	}
	return r.dropHead(index + 1)
}

// Checkpoint stores the state of every running replica now, so that the next
// start replays none of the entries applied so far. Replicas also do this by
// themselves, as their logs grow.
func (h *Host) Checkpoint() error {
	return h.groups.each(func(g *Group) error {
		r := g.acquire()
		if r == nil {
			return nil
		}
		defer r.release()
		return r.saveApplied()
	})
}

package replication

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/raftwood/raftwood/log"
)

// divergence is the error of a replica that holds committed entries which its leader lacks. Only a folder
// that was rolled back, or a power cut under write caching, leads to that. The whole replica is set aside,
// under a name that gives the offsets.
type divergence struct{ From, To int64 }

func (d divergence) Error() string {
	return fmt.Sprintf("its leader lacks what it holds from offset %d up to %d, some of which was committed", d.From, d.To)
}

func (divergence) Unwrap() error { return log.ErrDamaged }

func (d divergence) suffix() string { return fmt.Sprintf(".diverged-%d-%d", d.From, d.To) }

var divergedPattern = regexp.MustCompile(`^(.*)\.\d+\.diverged-(\d+)-(\d+)$`)

// divergenceAt reports a conflict at an index. The logs may differ from the start of that entry's term.
func (t logEnd) divergenceAt(index uint64) divergence {
	return divergence{From: t.terms[max(0, t.terms.position(index))].Offset, To: t.offset}
}

// Diverged is a replica that was set aside because its group went on without entries
// that were committed. It is listed until its folder is deleted.
type Diverged struct {
	Name string `json:"name"` // GroupConfig.Name
	// From and To span the offsets that the folder holds and the group does not.
	From   int64  `json:"from"`
	To     int64  `json:"to"`
	Folder string `json:"folder"`
}

// Diverged lists this broker's diverged replicas.
func (h *Host) Diverged() ([]Diverged, error) {
	names, err := h.cfg.FS.ReadDir(h.cfg.groupsDir())
	var all []Diverged
	for _, name := range names {
		if match := divergedPattern.FindStringSubmatch(name); match != nil {
			from, _ := strconv.ParseInt(match[2], 10, 64) // digits that suffix wrote
			to, _ := strconv.ParseInt(match[3], 10, 64)
			all = append(all, Diverged{Name: match[1], From: from, To: to, Folder: filepath.Join(h.cfg.groupsDir(), name)})
		}
	}
	return all, err
}

const divergedService = "replication.diverged"

// DivergedOn lists those of any broker.
func (h *Host) DivergedOn(ctx context.Context, node int32) (all []Diverged, err error) {
	reply, err := h.Call(ctx, node, divergedService, nil)
	if err == nil {
		err = json.Unmarshal(reply, &all)
	}
	return all, err
}

func (h *Host) serveDiverged(context.Context, int32, []byte) ([]byte, error) {
	all, err := h.Diverged()
	if err != nil {
		return nil, err
	}
	return json.Marshal(all)
}

// commitRecord is the last entry that a replica knew to be committed. Without it, a restart would forget
// all commits since the checkpoint, and Raft could truncate those entries unnoticed.
type commitRecord struct{ Index, Term uint64 }

// commitKey is where the votes file holds a group's commitRecord.
func commitKey(group GroupID) uint64 { return uint64(group) | 1<<63 }

// loadCommit returns the recorded index if the log has that entry, and otherwise 0.
func (b *voteStore) loadCommit(group GroupID, end logEnd) (uint64, error) {
	var c commitRecord
	record, err := b.file.get(commitKey(group))
	if err == nil {
		_, err = unpack(record, &c)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, log.ErrDamaged) || err == nil && end.termAt(c.Index) != c.Term {
		return 0, nil
	}
	return c.Index, err
}

// committedIndex returns the last entry that this replica knows to be committed.
func (r *replica) committedIndex() uint64 {
	return max(r.appliedIndex.Load(), r.raft.commitIndex(), r.recordedCommit.Load())
}

// noteCommit queues the commit index, to be stored with the folder's next generation.
func (r *replica) noteCommit() {
	if index := r.committedIndex(); r.recordedCommit.Swap(index) != index {
		r.host.votes.commits.Store(r.cfg.ID, commitRecord{index, r.store.end().termAt(index)})
	}
}

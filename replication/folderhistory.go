package replication

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/internal/storage/journal"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// A data folder that is restored from a backup has forgotten later votes and acknowledgements. To detect
// that, the folder counts generations: a new one at each start and stop, and often while entries are
// written.
//
//   - Each generation creates an empty witness file, and records its creation time in the votes file. A
//     copy of the witness has a different creation time.
//   - Each peer remembers the last generation that it heard of, and so notices a step back.
//
// Either sign counts as one more restore, which makes every replica unclean.

const (
	folderRecordKey = math.MaxUint64 - 1
	witnessPrefix   = "witness."
	// generationTime is how long a generation lasts while entries are written.
	generationTime = 2 * time.Second
	// generationJump takes a restored folder past the generations of the one that it replaces, even those
	// that no peer has heard of.
	generationJump = 1000
)

// folderRecord is the stored history of the data folder, in the votes file.
type folderRecord struct {
	Generation uint64 `json:"generation"`
	// Witness numbers the witness file, and Birth is its creation time from vfs.FS.
	Witness uint64 `json:"witness"`
	Birth   uint64 `json:"birth"`
	// Closed says that the broker stopped cleanly.
	Closed bool `json:"closed,omitempty"`
	// Journaled says that the folder has a journal, on which its logs may depend unless it is Closed.
	Journaled bool `json:"journaled,omitempty"`
	restoreCounts
	Peers map[int32]generation `json:"peers,omitempty"`
}

// restoreCounts counts a folder's restores. A replica whose hard state has a lower count is unclean.
type restoreCounts struct {
	Restores uint64 `json:"restores,omitempty"`
	// LastHot is the count at the last restore from a hot backup.
	LastHot uint64 `json:"lastHot,omitempty"`
	// Reconciled is the count given to a group with no hard state. It trails Restores until all groups
	// have been opened after a restore, since until then such a group may be a forgotten one.
	Reconciled uint64 `json:"reconciled,omitempty"`
}

// generation is a folder's generation, and the process that reported it.
type generation struct {
	Number  uint64 `json:"number"`
	Process uint64 `json:"process"`
}

// generations is exchanged before any other call on a connection, and with each clock reading. Yours is
// the last generation that the sender has heard from the receiver's id.
type generations struct{ Mine, Yours generation }

// folderHistory stores the folder's generations, and detects restores.
type folderHistory struct {
	*hostEnv
	mesh    *mesh.Mesh
	votes   *voteStore
	members *membership
	groups  *groupTable

	changed atomic.Bool // entries have been written or applied since the last renewal

	mu     iolock.Mutex // held while the record is stored
	record folderRecord
	// found is the generation at the start. If a peer has heard a later one from another process with our
	// id, the folder was restored. That is no news if accounted is set: the restore is counted already, or
	// the folder is new. But it is news from a peer that we have met before, since the other process has
	// then run in our place meanwhile.
	found     uint64
	accounted bool
	met       sync.Map // the peers whose generations this process has heard
	listed    bool     // Host.Reconciled has been called

	own   atomic.Uint64 // the stored generation
	peers sync.Map      // node to generation
}

// open loads the history and checks for a restore. It must run before any peer is answered and any group
// is opened.
func (f *folderHistory) open(journalDamage error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	data, err := f.votes.file.get(folderRecordKey)
	if err == nil {
		err = json.Unmarshal(data, &f.record)
	}
	f.found, f.accounted = f.record.Generation, f.votes.fresh
	f.own.Store(f.found)
	f.votes.restores.Store(new(f.record.restoreCounts))
	for node, remembered := range f.record.Peers {
		f.peers.Store(node, remembered)
	}
	journalLost := journalDamage != nil && f.record.Journaled && !f.record.Closed
	f.record.Journaled = f.record.Journaled && (journalDamage == nil || journalLost)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, log.ErrDamaged):
		f.record.Restores = uint64(time.Now().UnixNano()) // above the count in any hard state
		return f.noteRestore(true, "the record of its history is damaged")
	case err != nil:
		return fmt.Errorf("cannot read the data folder %s: %w", f.cfg.Dir, err)
	}
	birth, err := f.cfg.FS.Birth(f.witnessPath(f.record.Witness))
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && birth != f.record.Birth:
		return f.noteRestore(!f.record.Closed, "its files were copied")
	case err != nil:
		return fmt.Errorf("cannot read the data folder %s: %w", f.cfg.Dir, err)
	case journalLost:
		f.cfg.Logger.Error("any replica may have lost its last entries, so the folder counts as one that was restored", "cause", journalDamage)
		return f.noteRestore(true, "its journal is damaged")
	}
	_ = f.renew(false) // a full disk must not prevent a start
	return nil
}

// noteRestore makes every replica unclean. It needs f.mu.
func (f *folderHistory) noteRestore(hot bool, evidence string) error {
	f.cfg.Logger.Warn("the data folder is a copy or was restored; its replicas count for no quorum until they have caught up, or all of a group's are present",
		"folder", f.cfg.Dir, "evidence", evidence)
	f.record.Generation += generationJump
	if f.record.Restores++; hot {
		f.record.LastHot = f.record.Restores
	}
	f.votes.restores.Store(new(f.record.restoreCounts))
	var running []*replica
	for _, g := range f.groups.list(nil) {
		if r := g.replica.Load(); r != nil {
			r.fail(errRestored)
			running = append(running, r)
		}
	}
	if err := f.renew(false); err != nil {
		return fmt.Errorf("cannot record that the data folder %s is a copy: %w", f.cfg.Dir, err)
	}
	f.accounted = true
	// Reconcile only once all hard states are stored, since a missing one would count as clean afterwards.
	if f.listed && !slices.ContainsFunc(running, func(r *replica) bool { return r.hardState.flush() != nil }) {
		_ = f.reconcile() // after a failure new groups begin unclean, which is safe
	}
	return nil
}

var errRestored = errors.New("the data folder was restored")

func (f *folderHistory) noteGroupsOpened() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listed = true
	return f.reconcile()
}

// reconcile lets groups with no hard state count as clean again. It needs f.mu.
func (f *folderHistory) reconcile() error {
	if f.record.Reconciled == f.record.Restores {
		return nil
	}
	before := f.record.Reconciled
	f.record.Reconciled = f.record.Restores
	if err := f.renew(false); err != nil {
		f.record.Reconciled = before
		return err
	}
	f.votes.restores.Store(new(f.record.restoreCounts))
	return nil
}

func (f *folderHistory) witnessPath(number uint64) string {
	return filepath.Join(f.cfg.Dir, fmt.Sprint(witnessPrefix, number))
}

// renew stores a new generation, with the replicas' commit indexes. If it cannot create a witness, it
// keeps the last one. It needs f.mu.
func (f *folderHistory) renew(closed bool) error {
	next := f.record
	next.Generation, next.Closed, next.Peers = next.Generation+1, closed, map[int32]generation{}
	for node := range f.members.stored().Addrs {
		if remembered, ok := f.peers.Load(node); ok {
			next.Peers[node] = remembered.(generation)
		}
	}
	if birth, err := f.createWitness(next.Witness + 1); err == nil {
		next.Witness, next.Birth = next.Witness+1, birth
	} else if closed || next.Witness == 0 {
		return err
	}
	records := f.newCommits()
	records[folderRecordKey], _ = json.Marshal(next) // no field can fail
	if err := f.votes.file.put(records); err != nil {
		return err
	}
	f.record = next
	f.own.Store(next.Generation)

	names, err := f.cfg.FS.ReadDir(f.cfg.Dir)
	for _, name := range names {
		if path := filepath.Join(f.cfg.Dir, name); strings.HasPrefix(name, witnessPrefix) && path != f.witnessPath(next.Witness) {
			err = errors.Join(err, f.cfg.FS.RemoveAll(path))
		}
	}
	if err != nil {
		f.cfg.Logger.Debug("cannot delete an old witness", "cause", err) // the next renewal tries again
	}
	return nil
}

func (f *folderHistory) createWitness(number uint64) (birth uint64, err error) {
	path := f.witnessPath(number)
	if err := f.cfg.FS.RemoveAll(path); err != nil {
		return 0, err
	}
	file, err := f.cfg.FS.Open(path, vfs.Create)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(file.Close(), f.cfg.FS.SyncDir(f.cfg.Dir)); err != nil {
		return 0, err
	}
	return f.cfg.FS.Birth(path)
}

func (f *folderHistory) watch() {
	for notify.Sleep(f.ctx, generationTime, nil) {
		f.renewIfDue()
	}
}

// renewIfDue begins the first generation, or a new one if entries were written or applied in the last.
func (f *folderHistory) renewIfDue() {
	if f.members.featureLevel() < formats.Level2 || !f.changed.Swap(false) && f.own.Load() != 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.renew(false) != nil {
		f.changed.Store(true)
	}
}

// close records a clean stop. All groups must have closed without an error.
func (f *folderHistory) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.own.Load() != 0 || f.members.featureLevel() >= formats.Level2 {
		_ = f.renew(true) // after a failure a backup counts as hot, which is safe
	}
}

func (f *folderHistory) noteChange() {
	if !f.changed.Load() {
		f.changed.Store(true)
	}
}

// tellGenerations encodes the generations to send to a peer.
func (f *folderHistory) tellGenerations(node int32) []byte {
	ours := generations{Mine: generation{f.own.Load(), f.mesh.Process()}}
	if remembered, ok := f.peers.Load(node); ok {
		ours.Yours = remembered.(generation)
	}
	return pack(nil, &ours)
}

// hearGenerations takes a peer's generations. After an error, no call may pass between the two brokers.
func (f *folderHistory) hearGenerations(node int32, data []byte) error {
	var theirs generations
	if _, err := unpack(data, &theirs); err != nil {
		return err
	}
	if remembered, _ := f.peers.LoadOrStore(node, generation{}); theirs.Mine.Number > remembered.(generation).Number {
		f.peers.CompareAndSwap(node, remembered, theirs.Mine)
	}
	if theirs.Yours.Process != f.mesh.Process() {
		if err := f.hearOfAnother(node, theirs.Yours.Number); err != nil {
			return err
		}
	}
	f.met.Store(node, true)
	return nil
}

// hearOfAnother takes the generation that a peer has seen from another process with this broker's id.
func (f *folderHistory) hearOfAnother(node int32, seen uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if seen <= f.found {
		return nil
	}
	f.record.Generation = max(f.record.Generation, seen+generationJump)
	f.noteChange()
	if _, met := f.met.Load(node); met || !f.accounted {
		evidence := fmt.Sprintf("it is at generation %d, and broker %d has seen generation %d", f.found, node, seen)
		if err := f.noteRestore(true, evidence); err != nil {
			return err
		}
	}
	f.found = seen
	return nil
}

// noteJournal creates the journal, and records that the folder has one.
func (f *folderHistory) noteJournal(j *journal.Journal) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.record.Journaled && !f.record.Closed {
		return nil
	}
	if err := j.Reset(); err != nil {
		return err
	}
	f.record.Journaled = true
	err := f.renew(false)
	if err != nil {
		f.record.Journaled = false
	}
	return err
}

// newCommits returns the records of the replicas that have committed more since the last call.
func (f *folderHistory) newCommits() map[uint64][]byte {
	for _, g := range f.groups.list(nil) {
		if r := g.replica.Load(); r != nil {
			r.noteCommit()
		}
	}
	records := map[uint64][]byte{}
	for group, commit := range f.votes.commits.Range {
		f.votes.commits.CompareAndDelete(group, commit)
		records[commitKey(group.(GroupID))] = pack(nil, commit)
	}
	return records
}

// Reconciled tells the host that every group which this broker should hold, according to up-to-date
// metadata, has been opened. Between a restore and this call, a group that is bootstrapped here starts
// unclean, since the folder may have held it before.
func (h *Host) Reconciled() error { return h.history.noteGroupsOpened() }

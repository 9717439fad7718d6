package replication

import (
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/log"
)

// voteBook stores every group's term and vote in one Bolt file. Groups that
// flush at the same time share a transaction, so a mass election takes a few
// syncs and not a few for each group.
type voteStore struct {
	file     *boltFile
	fresh    bool                          // the file was made at this start, so the folder is a new one
	commits  sync.Map                      // GroupID to a commitRecord that is not stored yet
	boot     uint64                        // see vfs.FS
	restores atomic.Pointer[restoreCounts] // nil for none

	updates batcher[voteUpdate]
	writing stopwatch
}

type voteUpdate struct {
	group  GroupID
	record []byte
}

func (b *voteStore) write(updates []voteUpdate) error {
	defer b.writing.stop(b.writing.start())
	records := make(map[uint64][]byte, len(updates))
	for _, u := range updates {
		records[uint64(u.group)] = u.record
	}
	return b.file.put(records)
}

func (b *voteStore) forget(group GroupID) error {
	b.commits.Delete(group)
	return errors.Join(b.file.remove(commitKey(group), commitKey(group)), b.file.remove(uint64(group), uint64(group)))
}

// load returns a group's ballot, which is empty if its record is missing.
func (b *voteStore) load(group GroupID) (*hardState, error) {
	v := &hardState{votes: b, group: group}
	v.state.Restores = b.restoreCounts().Reconciled
	record, err := b.file.get(uint64(group))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		v.history = votesUnrecorded
	case errors.Is(err, log.ErrDamaged):
		v.history = votesLost
	case err != nil:
		return nil, err
	default:
		if err := unpackExtended(record, &v.state, voteExtensionBytes); err != nil {
			return nil, err
		}
		v.stored = v.state
	}
	return v, nil
}

// history says what is known of a replica's past votes.
type voteHistory uint8

const (
	votesRecorded voteHistory = iota
	votesUnrecorded
	votesLost
)

type voteRecord struct {
	Term     uint64
	VoteTerm uint64 // 0 before the first vote
	VotedFor int32
	// Wanting marks a replica that may lack what it once acknowledged. It votes
	// only for Partner, which has all of that.
	Recovering bool
	Partner    int32
	// CachedIn is the boot of the machine in which the replica acknowledged entries that
	// it has not synced, or 0.
	CachedIn uint64
	// Restores is the data folder's count of them when the replica last caught up.
	Restores uint64
}

// anyPartner is the Partner of a replica that is unclean, so that a poll judges its vote.
const anyPartner = -1

// voteExtensionBytes covers CachedIn and Restores.
const voteExtensionBytes = 16

// ballot is one group's term and vote. It is Raft's StableStore, but writes
// stay in memory until flush, which stores them as one record. So a vote's two
// halves are atomic, and a failing disk cannot make Raft panic.
type hardState struct {
	votes   *voteStore
	group   GroupID
	history voteHistory // guarded by Group.life

	mu     sync.Mutex
	state  voteRecord
	stored voteRecord

	flushing iolock.Mutex
}

// flush makes the term and vote durable. It must precede every message that
// shows them, and every append.
func (v *hardState) flush() error {
	if _, dirty := v.unstored(); !dirty {
		return nil
	}
	v.flushing.Lock()
	defer v.flushing.Unlock()
	state, dirty := v.unstored()
	if !dirty {
		return nil
	}
	err := v.votes.updates.submit(voteUpdate{v.group, packExtended(state, voteExtensionBytes)}, v.votes.write)
	if err != nil {
		state = voteRecord{} // either record may be on the disk
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stored = state
	return err
}

func (v *hardState) unstored() (state voteRecord, dirty bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state, v.state != v.stored
}

// current returns the record as it is in memory.
func (v *hardState) current() voteRecord {
	state, _ := v.unstored()
	return state
}

// update changes the record in memory.
func (v *hardState) update(change func(*voteRecord)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.state)
}

func (v *hardState) term() uint64 { return v.current().Term }

func (v *hardState) recovering() bool { return v.current().Recovering }

func (v *hardState) isPlaceholder() bool {
	state := v.current()
	return state.Recovering && state.Partner == anyPartner
}

func (v *hardState) refusesCandidate(candidate int32) bool {
	state := v.current()
	return state.Recovering && state.Partner != anyPartner && candidate != state.Partner
}

func (v *hardState) setRecovering(recovering bool, partner int32) {
	v.update(func(state *voteRecord) { state.Recovering, state.Partner = recovering, partner })
}

// follow enters term, if it is later, with the vote spent on its leader. Raft
// must not be running.
func (v *hardState) follow(term uint64, leader int32) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if term >= v.state.Term && term > v.state.VoteTerm {
		v.state.Term, v.state.VoteTerm, v.state.VotedFor = term, term, leader
	}
}

// readVotes leaves the votes file open unless it is damaged.
func (b *voteStore) open(space *diskSpace, path string) ([]byte, error) {
	file, err := openBolt(space, path)
	if err != nil {
		return nil, err
	}
	record, err := file.get(identityKey)
	if errors.Is(err, log.ErrDamaged) {
		return nil, errors.Join(err, file.close())
	}
	b.file = file
	return record, err
}

package replication

import (
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/log"
)

// voteStore keeps every group's hard state in one Bolt file. Groups that flush at the same time share a
// transaction, so a mass election takes a few syncs and not a few for each group.
type voteStore struct {
	file     *boltFile
	fresh    bool                          // the file was created at this start
	commits  sync.Map                      // GroupID to a commitRecord that is not stored yet
	boot     uint64                        // the id of the machine's current boot; see vfs.FS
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

// load returns a group's hard state, which is empty if its record is missing or damaged.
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

// voteHistory says whether a replica's record was stored, missing or damaged.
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
	// Recovering marks a replica that may lack entries that it once acknowledged. It never campaigns, and
	// votes only for Partner, which holds all of them.
	Recovering bool
	Partner    int32
	// CachedIn is the boot of the machine in which the replica acknowledged entries that
	// it has not synced, or 0.
	CachedIn uint64
	// Restores is the data folder's count of restores when the replica last caught up.
	Restores uint64
}

// anyPartner is the Partner of a placeholder, which may vote for anyone. It is unclean, so the pre-vote
// decides whether its vote counts.
const anyPartner = -1

// voteExtensionBytes covers CachedIn and Restores.
const voteExtensionBytes = 16

// hardState is one group's term and vote. Changes stay in memory until flush, which stores them as one
// record.
type hardState struct {
	votes   *voteStore
	group   GroupID
	history voteHistory // guarded by Group.lifecycle

	mu     sync.Mutex
	state  voteRecord
	stored voteRecord

	flushing iolock.Mutex
}

// flush makes the term and vote durable. It must precede every message that reveals them, and every
// append.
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
		state = voteRecord{} // the disk may hold the old record or the new, so the next flush must write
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

// refusesCandidate is false after a restore, since Partner may be out of date, and the vote is unclean anyway.
func (v *hardState) refusesCandidate(candidate int32) bool {
	state := v.current()
	return state.Recovering && state.Partner != anyPartner && candidate != state.Partner && !v.uncleanReason().restored()
}

func (v *hardState) setRecovering(recovering bool, partner int32) {
	v.update(func(state *voteRecord) { state.Recovering, state.Partner = recovering, partner })
}

// follow enters a term with its vote cast for leader, unless the term is past or has a vote already. Raft
// must not be running.
func (v *hardState) follow(term uint64, leader int32) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if term >= v.state.Term && term > v.state.VoteTerm {
		v.state.Term, v.state.VoteTerm, v.state.VotedFor = term, term, leader
	}
}

// open opens the votes file and returns its identity record. If that is damaged, it closes the file again.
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

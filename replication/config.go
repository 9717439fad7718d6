package replication

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// Config describes one broker's Host.
type Config struct {
	ID  int32
	Dir string
	// Listener accepts the peers' connections. It is nil for a single broker.
	Listener net.Listener
	// Peers holds the Raft address of each founding broker, this one's included. It is empty for a single
	// broker, and for one that joins. These addresses override the stored ones, and brokers that have left
	// are ignored.
	Peers map[int32]string
	// Join is the Raft address of any member of the cluster that a broker with an empty folder is to join.
	// Afterwards, it only helps to find members that have moved.
	Join string
	// Advertise is the Raft address at which the others reach this broker. The
	// default is its own in Peers, or else the Listener's.
	Advertise string
	// CopyRate limits, in bytes a second, what this broker sends to replicas
	// that are catching up. The default is 128 MiB.
	CopyRate int64
	// ScrubPause is the time between the passes that check all stored data. The default is an hour.
	ScrubPause time.Duration
	// MaxLevel is the newest feature level that this broker says it supports. The
	// default is the build's.
	MaxLevel formats.Level

	// Logger is silent by default.
	Logger *slog.Logger
	// FS is the operating system's by default.
	FS vfs.FS
	// WallClock is time.Now by default.
	WallClock func() time.Time
	// Dial is plain TCP by default. node is -1 for the address in Join.
	Dial func(ctx context.Context, node int32, addr string) (net.Conn, error)

	snapshotIdleTimeout, uncleanWait, cacheIdleTime time.Duration // shorter in tests
	journalBytes                                    int64         // fewer in tests
}

const (
	defaultCopyRate   = 128 << 20
	defaultScrubPause = time.Hour
)

func (c Config) withDefaults() Config {
	if c.Advertise = cmp.Or(c.Advertise, c.Peers[c.ID]); c.Advertise == "" && c.Listener != nil {
		c.Advertise = c.Listener.Addr().String()
	}
	if len(c.Peers) == 0 {
		c.Peers = map[int32]string{c.ID: c.Advertise}
	}
	if c.ScrubPause <= 0 {
		c.ScrubPause = defaultScrubPause
	}
	c.MaxLevel = cmp.Or(c.MaxLevel, formats.NewestLevel)
	c.snapshotIdleTimeout = cmp.Or(c.snapshotIdleTimeout, snapshotIdleTimeout)
	c.uncleanWait = cmp.Or(c.uncleanWait, uncleanWait)
	c.cacheIdleTime = cmp.Or(c.cacheIdleTime, cacheIdleTime)
	if c.WallClock == nil {
		c.WallClock = time.Now
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if c.FS == nil {
		c.FS = vfs.OS
	}
	return c
}

func (c Config) peerIDs() []int32 { return slices.Sorted(maps.Keys(c.Peers)) }

// fits reports whether Peers is consistent with a cluster's members. Once the members have changed, any
// Peers is accepted, since it may have been right earlier.
func (c Config) fits(m Members) bool {
	return m.Version > 0 || c.Join != "" || slices.Equal(m.ids(), c.peerIDs())
}

// GroupID names a Raft group throughout a cluster. It must never be reused.
type GroupID uint64

// Storage says where a group keeps its entries, and for how long.
type Storage uint8

const (
	// RecordLog keeps entries in segments until the owner drops them.
	RecordLog Storage = iota
	// StateLog keeps entries in segments until a checkpoint covers them.
	StateLog
	// BoltLog keeps entries in a Bolt file until a checkpoint covers them.
	BoltLog
)

// Settings are the parts of a group's configuration that can change.
type Settings struct {
	// Limits apply to a RecordLog.
	Limits log.Limits
	// WriteCaching lets replicas acknowledge entries that take offsets before they are synced. A power cut
	// on a majority can then lose the last of them.
	WriteCaching bool
	// Tiered says that the leader may have dropped entries whose records live on in an object store. A
	// replica then keeps its own copies until it has applied the entries that say so, or it is short of room.
	Tiered bool
	// HoldClock gives the entries that take no offsets the append time of the one before, so that later
	// proposals can bring times from the past.
	HoldClock bool
}

// GroupConfig describes one broker's replica of a group.
type GroupConfig struct {
	ID GroupID
	// Name appears in the replica's folder name and in log lines.
	Name string
	// Voters are those that the group was created with if Bootstrap is set, and otherwise may be those of
	// the last completed Placement. They are in order of preference for leadership. A broker that is being
	// added is not among them. A replica that has data uses the configuration in its log instead.
	Voters []int32
	// Bootstrap says that this data folder existed when the group was created. If the folder has no trace
	// of the group, the replica then starts as a new voter. Otherwise it may have forgotten votes and
	// entries, and stays empty until the leader has sent it a snapshot. Bootstrap must be false once this
	// broker may have deleted a replica of the group.
	Bootstrap bool
	Storage   Storage
	Settings  Settings
	// PromptCommit tells followers of each commit at once, at the cost of a
	// message. Otherwise they learn of it with the next entry, or within 100 ms.
	// A BoltLog always does.
	PromptCommit bool
	// AlwaysSync picks the entries with offsets that are synced in spite of WriteCaching,
	// and with them all that comes before. It may be nil.
	AlwaysSync func(e log.Entry) bool
	// Gap returns the data of a proposal that takes e's offsets and holds no record. A
	// leader writes one over the offsets that a power cut may have taken. If Gap is nil,
	// those offsets are used again.
	Gap func(e log.Entry) []byte
	// AfterRestore, if set, is the first proposal of the winner of an unclean election, in which committed
	// entries may have been lost. It must not be combined with Gap.
	AfterRestore []byte
	Machine      StateMachine
}

// StateMachine is the state that a group's entries build. Calls never overlap,
// may come before Open returns, and must not wait on the group.
type StateMachine interface {
	// Restore replaces all state with a snapshot, or with the initial state if state is empty. It is
	// called whenever the replica starts.
	Restore(state []byte) error
	// Apply is called for each committed proposal, in order, on every replica.
	// e.Data is valid only during the call. The proposer gets the result. If that
	// wraps ErrUnknownEntry, the replica stops and the state is never stored.
	Apply(e log.Entry) any
	// Freeze copies the state as of the last Apply, which waits meanwhile. encode turns
	// the copy into a snapshot, and runs beside any later calls.
	Freeze() (encode func() []byte)
	// Lead is called when this replica starts to serve, once all that was
	// committed before has been applied.
	Lead(l *LeaderSession)
}

const (
	// kindNoOp marks an entry that only takes up an index.
	kindNoOp uint8 = 0
	// KindProposal is the Kind of the entries that Propose writes.
	KindProposal uint8 = 1
	// kindConfiguration marks an entry that holds a Raft configuration.
	kindConfiguration uint8 = 2
)

// bootstrapIndex, in term 1, stands for a group's initial state and configuration. No log holds it:
// entries start at the next index.
const bootstrapIndex = 1

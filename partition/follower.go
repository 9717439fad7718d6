package partition

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// invitePause is how long a leader keeps its consumers after a follower has declined them.
const invitePause = 2 * time.Second

var errRevoked = kafkaerr.New(kerr.NotLeaderForPartition, "this follower needs a new invitation from its leader")

// Invitation lets a follower serve consumers during one leader epoch (KIP-392).
type Invitation struct {
	Leader int32 `json:"leader"`
	Epoch  int32 `json:"epoch"`
	// Start is the leader's log start offset. The follower serves nothing below it, even before it
	// has applied the deletion.
	Start int64 `json:"start"`
	// End is a high watermark at which the leader had no delay. The follower serves later records
	// only if it knows from the log that the invitation has not been revoked since.
	End int64 `json:"end"`
}

type invitations struct {
	accepted atomic.Pointer[Invitation] // the latest, on a follower
	declined atomic.Pointer[time.Time]  // when a follower last did, on the leader
}

// leaderOnly is true where time decides what may be read, which it must do on one clock.
func (p *Partition) leaderOnly() bool { return p.extension != nil || p.settings.Load().Delay > 0 }

// Invite chooses an in-sync follower among some brokers to serve a read. It is false if the leader
// must answer that read, or if this replica does not lead.
func (p *Partition) Invite(r ReadRequest, among []int32) (follower int32, _ Invitation, ok bool) {
	l, err := p.serving(r.Epoch)
	if last := p.invitations.declined.Load(); err != nil || p.leaderOnly() || last != nil && time.Since(*last) < invitePause {
		return 0, Invitation{}, false
	}
	among = slices.DeleteFunc(slices.Clone(among), func(node int32) bool { return !slices.Contains(l.session.InSync(), node) })
	start, end := p.bounds()
	if len(among) == 0 || r.Offset < start || r.Offset > end {
		return 0, Invitation{}, false
	}
	// Count it first, so that a new delay is either seen here or makes revokeIfDelayed act.
	if l.invited.Add(1); p.leaderOnly() {
		return 0, Invitation{}, false
	}
	follower = among[rand.IntN(len(among))]
	l.session.AddReaders(follower) // first, so that a deletion either finds it in Invited or is in the invitation
	return follower, l.invitation(end), true
}

func (l *leader) invitation(end int64) Invitation {
	start, _ := l.p.bounds()
	return Invitation{Leader: l.p.host.ID(), Epoch: l.epoch, Start: start, End: end}
}

// revokeIfDelayed puts the end of the invitations into the log ahead of the first delayed batch, so that
// no follower serves that batch, whatever settings it has. The caller holds proposeLock.
func (l *leader) revokeIfDelayed() error {
	if !l.p.leaderOnly() {
		return nil
	}
	if invited := l.invited.Load(); invited > l.revoked {
		if _, err := l.propose(command{kind: revokeInvitations}.entry()); err != nil {
			return err
		}
		l.revoked = invited
	}
	return nil
}

// Declined says that an invited follower cannot serve, and has Invite choose none for a while.
func (p *Partition) Declined() { p.invitations.declined.Store(new(time.Now())) }

// Invited lists the followers that may be serving consumers, with an invitation that only raises their start.
func (p *Partition) Invited() (followers []int32, _ Invitation, err error) {
	l, err := p.serving(-1)
	if err != nil {
		return nil, Invitation{}, err
	}
	return l.session.WithReaders(), l.invitation(0), nil
}

// Accept takes an invitation, unless it has a later one. Each read still checks that the replica is fit to serve.
func (p *Partition) Accept(in Invitation) {
	for {
		last := p.invitations.accepted.Load()
		if last != nil && last.Epoch > in.Epoch {
			return
		} else if last != nil && last.Epoch == in.Epoch {
			in.Start, in.End = max(in.Start, last.Start), max(in.End, last.End)
		}
		if p.invitations.accepted.CompareAndSwap(last, &in) {
			p.group.ExpectReaders(uint64(in.Epoch))
			return
		}
	}
}

// Accepted returns the latest invitation, whose epoch may be over, or nil.
func (p *Partition) Accepted() *Invitation { return p.invitations.accepted.Load() }

// followerOffsets returns the bounds of what this follower has applied. It never gives
// OFFSET_OUT_OF_RANGE, on which a consumer would reset its offset: only the leader can tell.
func (p *Partition) followerOffsets(r ReadRequest) (_ Offsets, revision int, err error) {
	in := p.Accepted()
	if in == nil || r.Epoch >= 0 && r.Epoch != in.Epoch || p.leaderOnly() || !p.group.Follows(uint64(in.Epoch)) {
		return noOffsets, 0, p.notLeader()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &p.state
	if in.End < s.revokedBelow && in.End < s.highWatermark {
		return noOffsets, 0, errRevoked
	}
	o := Offsets{Start: max(s.start, in.Start), HighWatermark: s.highWatermark, LastStable: max(s.lastStableOffset(), in.Start), Epoch: in.Epoch}
	if r.Offset < o.Start || r.Offset > o.HighWatermark {
		return noOffsets, 0, kafkaerr.New(kerr.OffsetNotAvailable, "offset %d is outside this follower's part of %s", r.Offset, p.name)
	}
	return s.private.hide(o), p.revision, nil
}

// readAsFollower checks the replica again after the read, since its log or its start may have changed meanwhile.
func (p *Partition) readAsFollower(r ReadRequest, into *Records) (err error) {
	lg := p.group.Log()
	var revision int
	if into.Offsets, revision, err = p.followerOffsets(r); err != nil {
		return err
	}
	current, err := p.readBatches(r, revision, into)
	if err != nil || p.group.Log() != lg || p.droppedAhead(lg, r.Offset) {
		err = p.notLeader() // the leader has the records too
	} else if _, _, err = p.followerOffsets(r); err == nil && !current {
		return p.Read(r, into)
	}
	if err != nil {
		into.Release()
		into.Offsets = noOffsets
	}
	return err
}

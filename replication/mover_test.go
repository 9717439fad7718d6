package replication_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// mover plays the controller for one group, by the rules that Place states.
type mover struct {
	*cluster
	disks     disks
	wanted    replication.Placement
	completed replication.Placement
	holders   []int32
	// uninformed hosts act on nothing new until they are taken off this list.
	uninformed []int32
}

func startMover(t *testing.T, n int, storage replication.Storage, voters []int32, adjust ...func(*replication.Config)) *mover {
	t.Helper()
	m := &mover{disks: disks{}, wanted: replication.Placement{Voters: voters}, holders: voters}
	m.completed = m.wanted
	if storage != replication.BoltLog { // Bolt does not go through the FS
		for id := range int32(n) {
			m.disks[id+1] = faultfs.New(t.TempDir(), uint64(id))
		}
		adjust = append(adjust, func(cfg *replication.Config) { cfg.FS = m.disks[cfg.ID] })
	}
	m.cluster = &cluster{Cluster: hosttest.Start(t, n, adjust...), t: t, groups: map[int32]*replication.Group{}, machines: map[int32]*list{}}
	m.config = replication.GroupConfig{
		ID: groupID, Name: "list", Storage: storage, Settings: replication.Settings{Limits: log.Limits{SegmentBytes: 64 << 10}},
	}
	for _, id := range m.IDs() {
		m.machines[id] = new(list)
	}
	m.inform()
	m.leader()
	return m
}

// inform has each running host open, place or delete its replica.
func (m *mover) inform() {
	m.t.Helper()
	for _, id := range m.IDs() {
		if host := m.Host(id); host != nil && !slices.Contains(m.uninformed, id) {
			if err := m.reconcile(host); err != nil && !m.isOff(id) {
				m.t.Fatal(err)
			}
		}
	}
}

func (m *mover) isOff(id int32) bool { return m.disks[id] != nil && m.disks[id].Off() }

func (m *mover) reconcile(host *replication.Host) (err error) {
	id := host.ID()
	switch group, holds := m.groups[id], slices.Contains(m.holders, id); {
	case !holds && group == nil:
		return host.Prune(func(replication.GroupID) bool { return false })
	case !holds:
		m.groups[id], m.machines[id] = nil, new(list)
		return group.Delete()
	case group == nil:
		cfg := m.config
		cfg.Machine, cfg.Voters = m.machines[id], m.completed.Voters
		cfg.Bootstrap = m.completed.Epoch == 0 && host.Founders()[id] == host.Folder()
		if m.groups[id], err = host.Open(cfg); err != nil {
			return err
		}
	}
	return host.Place(groupID, m.wanted)
}

func (m *mover) place(voters []int32, nonVoters ...int32) {
	m.t.Helper()
	m.wanted = replication.Placement{Epoch: m.wanted.Epoch + 1, Voters: voters, NonVoters: nonVoters}
	m.holders = slices.Concat(m.holders, voters, nonVoters)
	m.inform()
}

// isComplete also lets go of the replicas that the placement has left behind.
func (m *mover) isComplete() bool {
	m.t.Helper()
	for _, id := range m.IDs() {
		if host := m.Host(id); host != nil {
			if leader, ok := host.Leader(groupID); ok && leader.CompletedEpoch == m.wanted.Epoch {
				m.completed, m.holders = m.wanted, slices.Concat(m.wanted.Voters, m.wanted.NonVoters)
				m.inform()
				return true
			}
		}
	}
	return false
}

func (m *mover) awaitCompletion() {
	m.t.Helper()
	wait.For(m.t, fmt.Sprintf("%+v to complete", m.wanted), m.isComplete)
}

// move checks that the group ends up at the placement, and that its data does.
func (m *mover) move(voters []int32, nonVoters ...int32) {
	m.t.Helper()
	m.place(voters, nonVoters...)
	m.awaitCompletion()
	m.write(3, voters...)
	m.converge(m.holders...)
	if got := m.progress().Committed; !slices.Equal(got.Voters, voters) || len(got.NonVoters) != len(nonVoters) {
		m.t.Fatalf("the group is at %+v, not at %+v", got, m.wanted)
	}
}

func (m *mover) progress() (p replication.Progress) {
	m.t.Helper()
	wait.For(m.t, "the leader's account", func() bool {
		var err error
		p, err = m.Host(m.leader()).Progress(m.t.Context(), groupID)
		return err == nil
	})
	return p
}

func (m *mover) awaitConfiguration(voters []int32, learners ...int32) {
	m.t.Helper()
	wait.For(m.t, fmt.Sprintf("voters %v and learners %v", voters, learners), func() bool {
		got := m.progress().Committed
		return got.Epoch == m.wanted.Epoch && slices.Equal(got.Voters, voters) && slices.Equal(got.NonVoters, learners)
	})
}

// crash cuts the power of the hosts together, where their disks allow that.
func (m *mover) crash(ids ...int32) {
	m.t.Helper()
	for _, id := range ids {
		if disk := m.disks[id]; disk != nil {
			disk.Cut()
		}
	}
	for _, id := range ids {
		m.Stop(id)
		m.groups[id], m.machines[id] = nil, new(list)
		if disk := m.disks[id]; disk != nil {
			disk.CutAfter(-1)
			if err := disk.Reboot(); err != nil {
				m.t.Fatal(err)
			}
		}
	}
}

// revive starts the hosts that are down. A broker that starts hears the news first.
func (m *mover) revive(ids ...int32) {
	m.t.Helper()
	for _, id := range ids {
		if m.Host(id) == nil {
			m.Restart(id)
			m.uninformed = slices.DeleteFunc(m.uninformed, func(other int32) bool { return other == id })
		}
	}
	m.inform()
}

func on(ids ...int32) []int32 { return ids }

package managed_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

// client follows the protocol as Java's does: it sends only what has changed,
// sends everything after a failure, and takes its time over an assignment.
type client struct {
	id, instance string
	topics       []string
	assignor     string
	epoch        int32
	told         assign.Set
	reading      assign.Set
	unreported   bool // reading has changed since the last heartbeat
	restate      bool
	classic      bool
	eager        bool
}

func (c *client) drop() { c.epoch, c.told, c.reading = managed.JoinEpoch, nil, nil }

func (c *client) obey() {
	c.unreported = c.unreported || !slices.Equal(c.reading, c.told)
	c.reading = c.told
}

type simulation struct {
	*world
	clients      []*client
	incarnations int
}

func (s *simulation) beat(c *client, loseReply bool) {
	if c.classic {
		s.beatClassic(c, loseReply)
		return
	}
	r := managed.Request{MemberID: c.id, InstanceID: c.instance, Epoch: c.epoch}
	full := c.restate || c.epoch == managed.JoinEpoch
	if full {
		r.Topics = c.topics
	}
	if s.group.Kind() == managed.Consumer {
		if full {
			r.RebalanceTimeout, r.Assignor = new(20*time.Second), &c.assignor
		}
		if full || c.unreported {
			// A client reports only once it has dealt with what it was told.
			c.obey()
			r.Owned = new(c.reading)
		}
	}
	reply, err := s.heartbeat(r)
	c.restate, c.unreported = loseReply || err != nil, false
	switch {
	case loseReply, errors.Is(err, kerr.UnreleasedInstanceID):
	case errors.Is(err, kerr.UnknownMemberID) && c.epoch != managed.JoinEpoch && !s.isMember(c):
		c.drop()
	case err != nil:
		s.t.Fatalf("%+v: %v", c, err)
	default:
		if c.epoch = reply.Epoch; reply.Assignment != nil {
			c.told = *reply.Assignment
		}
	}
}

func (s *simulation) isMember(c *client) bool {
	return slices.ContainsFunc(s.group.Members(), func(m managed.Member) bool { return m.ID == c.id })
}

// restart gives a client a new member id. With an epoch it says goodbye first.
func (s *simulation) restart(c *client, goodbye int32) {
	c.drop()
	if goodbye == managed.LeaveEpoch || goodbye == managed.AwayEpoch && c.instance != "" && !c.classic {
		want := s.isMember(c)
		if _, err := s.heartbeat(managed.Request{MemberID: c.id, InstanceID: c.instance, Epoch: goodbye}); (err == nil) != want {
			s.t.Fatalf("%s left with %v", c.id, err)
		}
	}
	s.incarnations++
	c.id = fmt.Sprint("m", s.incarnations)
}

// checkOwners passes over those that timed out, whose commits are refused.
func (s *simulation) checkOwners() {
	owners := map[assign.Partition]string{}
	for _, c := range s.clients {
		if !s.isMember(c) || s.group.Kind() == managed.Share {
			continue
		}
		for _, p := range slices.Concat(c.reading, c.told) {
			if other, taken := owners[p]; taken && other != c.id {
				s.t.Fatalf("%s and %s both own %v", other, c.id, p)
			}
			owners[p] = c.id
			if _, exists := s.TopicName(p.Topic); c.classic && !exists {
				continue // it knows topics by name, so it can neither claim nor commit this one
			}
			if err := s.group.AllowCommit(c.id, c.epoch, []assign.Partition{p}); err != nil {
				s.t.Fatalf("%+v cannot commit %v: %v", c, p, err)
			}
		}
	}
}

func (s *simulation) converge() {
	for range 12 { // long enough for the dead to time out
		for _, c := range s.clients {
			s.beat(c, false)
			c.obey()
			s.checkOwners()
		}
		s.wait(6 * time.Second)
	}
	if state := s.group.State(); state != managed.Stable || s.group.Len() != len(s.clients) {
		s.t.Fatalf("the group is %s, with %+v", state, s.group.Members())
	}
	wanted, read := map[assign.Partition]bool{}, map[assign.Partition]bool{}
	for _, c := range s.clients {
		for _, name := range c.topics {
			for number := range s.topics[name].Partitions {
				wanted[assign.Partition{Topic: s.topics[name].ID, Number: number}] = true
			}
		}
		for _, p := range c.reading {
			if name, exists := s.TopicName(p.Topic); !exists || !slices.Contains(c.topics, name) {
				s.t.Fatalf("%+v still reads %v", c, p)
			}
			read[p] = true
		}
	}
	if len(read) != len(wanted) {
		s.t.Fatalf("%d of %d partitions are read", len(read), len(wanted))
	}
}

func TestNoPartitionHasTwoOwnersAndGroupsConverge(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c"})
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{world: newWorld(t, rapid.SampledFrom([]managed.Kind{managed.Consumer, managed.Consumer, managed.Share}).Draw(t, "kind"))}
		s.setTopic("a", 5)
		for i := range rapid.IntRange(1, 5).Draw(t, "clients") {
			c := &client{topics: []string{"a"}, assignor: "uniform"}
			if i%2 == 1 && s.group.Kind() == managed.Consumer {
				c.instance = fmt.Sprint("i", i)
			}
			s.restart(c, 0)
			s.clients = append(s.clients, c)
		}
		for range 150 {
			switch c := s.clients[rapid.IntRange(0, len(s.clients)-1).Draw(t, "client")]; rapid.IntRange(0, 15).Draw(t, "event") {
			case 5:
				s.beat(c, true)
			case 6, 7, 8:
				c.obey()
			case 9:
				s.restart(c, rapid.Int32Range(-2, 0).Draw(t, "goodbye"))
				c.classic = s.group.Kind() == managed.Consumer && rapid.Bool().Draw(t, "classic")
				c.eager = rapid.Bool().Draw(t, "eager")
			case 10:
				c.topics, c.restate = rapid.SliceOfN(names, 1, 3).Draw(t, "topics"), true
				c.assignor = rapid.SampledFrom([]string{"uniform", "range"}).Draw(t, "assignor")
			case 11:
				s.setTopic(names.Draw(t, "topic"), rapid.Int32Range(0, 7).Draw(t, "partitions"))
			case 12:
				s.wait(time.Duration(rapid.IntRange(1, 30).Draw(t, "seconds")) * time.Second)
			case 13:
				s.failOver()
			default:
				s.beat(c, false)
			}
			s.checkOwners()
		}
		s.converge()
		epoch := s.group.Epoch()
		s.failOver()
		if s.converge(); s.group.Epoch() != epoch {
			t.Fatalf("a failover moved a stable group from epoch %d to %d", epoch, s.group.Epoch())
		}
		s.wait(managed.SessionTimeout)
		if s.failOver(); s.group.Bytes() != 0 {
			t.Fatalf("%d bytes outlive the members", s.group.Bytes())
		}
	})
}

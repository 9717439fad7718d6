package managed_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

// TestScripts runs the scenarios in testdata. A command is followed by "->" and
// its result, if it has one. A member is written "id" or "id/instance", and a
// partition as its topic's name and one digit.
//
//	start KIND
//	topic NAME PARTITIONS   makes or grows a topic, or with 0 deletes it
//	beat MEMBER EPOCH [topics=A,B] [pattern=P] [assignor=A] [owned=a0,a1]
//	                        a join has a rebalance timeout of 10s, and owns nothing unless it says so
//	join MEMBER             JoinGroup for topic a by an eager member, with a rebalance timeout of 10s
//	sync MEMBER GENERATION
//	heartbeat MEMBER GENERATION
//	commit MEMBER EPOCH PARTITIONS
//	wait DURATION           gives the members that timed out
//	state
//	failover
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			new(script).play(t, path, string(text))
		})
	}
}

type script struct{ *world }

func (s *script) play(t *testing.T, name, text string) {
	for i, line := range strings.Split(text, "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		command, want, _ := strings.Cut(line, "->")
		if got := s.run(t, strings.Fields(command)); got != strings.TrimSpace(want) {
			t.Fatalf("%s:%d: %s\ngot: %s", name, i+1, line, got)
		}
	}
}

func (s *script) run(t *testing.T, args []string) string {
	switch args[0] {
	case "start":
		s.world = newWorld(t, managed.Kind(args[1]))
	case "topic":
		s.setTopic(args[1], s.number(args[2]))
	case "beat":
		return s.beat(args[1], s.number(args[2]), args[3:])
	case "join":
		return s.join(args[1])
	case "sync":
		defer s.save()
		return errorName(s.group.ClassicSync(s.now, classic.SyncRequest{Identity: identity(args[1]), Generation: s.number(args[2])}, s).Err)
	case "heartbeat":
		defer s.save()
		return errorName(s.group.ClassicHeartbeat(s.now, identity(args[1]), s.number(args[2]), s))
	case "commit":
		return errorName(s.group.AllowCommit(args[1], s.number(args[2]), s.partitions(args[3])))
	case "wait":
		d, err := time.ParseDuration(args[1])
		if err != nil {
			t.Fatal(err)
		}
		return strings.Join(s.wait(d), " ")
	case "state":
		return string(s.group.State())
	case "failover":
		s.failOver()
	default:
		t.Fatalf("no command %q", args[0])
	}
	return ""
}

func identity(member string) (who classic.Identity) {
	who.MemberID, who.InstanceID, _ = strings.Cut(member, "/")
	return who
}

func (s *script) join(member string) string {
	defer s.save()
	who := identity(member)
	r := classic.JoinRequest{
		Identity: who, SessionTimeout: time.Minute, RebalanceTimeout: 10 * time.Second, ProtocolType: "consumer",
		Protocols: []classic.Protocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"a"}}).AppendTo(nil)}},
	}
	if !slices.ContainsFunc(s.group.Members(), func(m managed.Member) bool { return m.ID == who.MemberID }) {
		r.MemberID, r.NewID = "", who.MemberID
	}
	reply := s.group.ClassicJoin(s.now, r, s, managed.MaxGroupBytes)
	if reply.Err != nil {
		return errorName(reply.Err)
	}
	return fmt.Sprint(reply.Generation)
}

func (s *script) beat(member string, epoch int32, options []string) string {
	r := managed.Request{Epoch: epoch}
	r.MemberID, r.InstanceID, _ = strings.Cut(member, "/")
	if epoch == managed.JoinEpoch && s.group.Kind() == managed.Consumer {
		r.RebalanceTimeout, r.Owned = new(10*time.Second), new(assign.Set)
	}
	for _, option := range options {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "topics":
			r.Topics = append([]string{}, split(value)...)
		case "pattern":
			r.Pattern = &value
		case "assignor":
			r.Assignor = &value
		case "owned":
			r.Owned = new(s.partitions(value))
		default:
			s.t.Fatalf("no option %q", name)
		}
	}
	reply, err := s.heartbeat(r)
	if err != nil {
		return errorName(err)
	}
	if reply.Assignment == nil {
		return fmt.Sprint(reply.Epoch)
	}
	if len(*reply.Assignment) > 100 {
		return fmt.Sprint(reply.Epoch, " [...]")
	}
	var names []string
	for _, p := range *reply.Assignment {
		names = append(names, fmt.Sprint(s.names[p.Topic], p.Number))
	}
	return fmt.Sprint(reply.Epoch, " ", names)
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func (s *script) partitions(list string) assign.Set {
	var found []assign.Partition
	for _, name := range split(list) {
		last := len(name) - 1
		found = append(found, assign.Partition{Topic: s.topics[name[:last]].ID, Number: s.number(name[last:])})
	}
	return assign.NewSet(found)
}

func (s *script) number(text string) int32 {
	n, err := strconv.Atoi(text)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return int32(n)
}

func errorName(err error) string {
	if err == nil {
		return "ok"
	}
	code, _ := errors.AsType[*kerr.Error](err)
	return cmp.Or(code, kerr.UnknownServerError).Message
}

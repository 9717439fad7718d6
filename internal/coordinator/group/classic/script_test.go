package classic

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// TestScripts runs the scenarios in testdata. Each command is followed by all
// that it causes, indented. A member is written "id" or "id/instance".
//
//	new MEMBER [v=N] [protocols=NAME[:METADATA],...] [type=T] [session=D] [rebalance=D] [delay=D]
//	                    joins without an id, and is to be given this one; v is 3 unless set
//	join MEMBER ...     joins with its id
//	sync MEMBER gen=N [protocol=NAME] [assign=ID:TEXT,...]
//	heartbeat MEMBER gen=N
//	commit MEMBER gen=N
//	leave MEMBER...
//	saved [N]           reports that saves are stored, through N or the latest
//	wait DURATION       passes time, calling Tick only when Wake asks for it
//	failover            restores the group from the last stored save
//	reset               starts afresh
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
			s := &script{t: t, now: time.Unix(1e9, 0), group: newGroup(), state: Empty}
			lines := strings.Split(string(text), "\n")
			for i, line := range lines {
				if line == "" || line[0] == '#' || line[0] == ' ' {
					continue
				}
				var want strings.Builder
				for _, next := range lines[i+1:] {
					if !strings.HasPrefix(next, " ") {
						break
					}
					want.WriteString(next + "\n")
				}
				if got := s.run(line); got != want.String() {
					t.Fatalf("%s:%d: %s\ngot:\n%swant:\n%s", path, i+1, line, got, &want)
				}
			}
		})
	}
}

type script struct {
	t       *testing.T
	now     time.Time
	group   *Group
	state   State
	callers []string // by ticket, from 1
	saves   []Generation
	stored  Generation
	out     strings.Builder
}

func (s *script) run(line string) string {
	s.out.Reset()
	var args []string
	options := map[string]string{}
	for _, word := range strings.Fields(line) {
		if name, value, ok := strings.Cut(word, "="); ok {
			options[name] = value
		} else {
			args = append(args, word)
		}
	}
	generation := int32(s.number(cmp.Or(options["gen"], "-1")))
	switch args[0] {
	case "new", "join":
		s.join(args[0] == "new", args[1], options)
	case "sync":
		r := SyncRequest{Identity: parseIdentity(args[1]), Generation: generation, Assignments: map[string][]byte{}}
		if protocol, ok := options["protocol"]; ok {
			r.Protocol = &protocol
		}
		for _, pair := range parsePairs(options["assign"]) {
			r.Assignments[pair.Name] = pair.Metadata
		}
		s.group.Sync(s.now, s.ticket(r.MemberID), r, maxGroupBytes)
	case "heartbeat":
		s.say("%s", errorName(s.group.Heartbeat(s.now, parseIdentity(args[1]), generation)))
	case "commit":
		s.say("%s", errorName(s.group.AllowCommit(s.now, parseIdentity(args[1]), generation)))
	case "leave":
		var leaving []Identity
		for _, arg := range args[1:] {
			leaving = append(leaving, parseIdentity(arg))
		}
		for _, err := range s.group.Leave(s.now, leaving) {
			s.say("%s", errorName(err))
		}
	case "saved":
		number := len(s.saves)
		if len(args) > 1 {
			number = s.number(args[1])
		}
		s.stored = s.saves[number-1]
		s.group.Saved(s.now, uint64(number))
	case "wait":
		end := s.now.Add(s.duration(args[1]))
		for wake := s.group.Wake(); !wake.IsZero() && !wake.After(end); wake = s.group.Wake() {
			s.now = wake
			s.group.Tick(s.now)
		}
		s.now = end
	case "failover":
		s.group, s.saves = Restore(s.now, s.stored), nil
	case "reset":
		s.group, s.saves, s.state = newGroup(), nil, Empty
	default:
		s.t.Fatalf("unknown command %q", line)
	}
	s.report()
	return s.out.String()
}

func (s *script) join(isNew bool, who string, options map[string]string) {
	version := s.number(cmp.Or(options["v"], "3"))
	r := JoinRequest{
		Identity:          parseIdentity(who),
		SessionTimeout:    s.duration(cmp.Or(options["session"], "10s")),
		RebalanceTimeout:  s.duration(cmp.Or(options["rebalance"], "30s")),
		ProtocolType:      cmp.Or(options["type"], "consumer"),
		Protocols:         parsePairs(cmp.Or(options["protocols"], "range")),
		RequireID:         version >= 4,
		CanSkipAssignment: version >= 9,
		InitialDelay:      s.duration(cmp.Or(options["delay"], "0s")),
	}
	ticket := s.ticket(r.MemberID)
	if isNew {
		r.NewID, r.MemberID = r.MemberID, ""
	}
	s.group.Join(s.now, ticket, r, maxGroupBytes)
}

func (s *script) report() {
	actions := s.group.Drain()
	for _, r := range actions.Joins {
		if r.Err != nil {
			s.say("%s join: %s", s.callers[r.Ticket-1], errorName(r.Err))
			continue
		}
		line := fmt.Sprintf("%s joined gen=%d protocol=%s leader=%s%s", r.MemberID, r.Generation, r.Protocol, r.Leader, listMembers(r.Members))
		if r.SkipAssignment {
			line += " skip-assignment"
		}
		s.say("%s", line)
	}
	for _, r := range actions.Syncs {
		if r.Err != nil {
			s.say("%s sync: %s", s.callers[r.Ticket-1], errorName(r.Err))
		} else {
			s.say("%s synced %q", s.callers[r.Ticket-1], r.Assignment)
		}
	}
	for _, save := range actions.Saves {
		s.saves = append(s.saves, save.Generation)
		s.say("save gen=%d assigned=%t%s", save.Generation.Number, save.Generation.Assigned, listMembers(save.Generation.Members))
	}
	if state := s.group.State(); state != s.state {
		s.state = state
		s.say("now %s", state)
	}
}

func (s *script) say(format string, args ...any) { fmt.Fprintf(&s.out, "  "+format+"\n", args...) }

func (s *script) ticket(caller string) Ticket {
	s.callers = append(s.callers, caller)
	return Ticket(len(s.callers))
}

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}

func parseIdentity(text string) Identity {
	id, instance, _ := strings.Cut(text, "/")
	return Identity{id, instance}
}

func parsePairs(text string) []Protocol {
	var pairs []Protocol
	for pair := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(pair, ":")
		pairs = append(pairs, Protocol{name, []byte(value)})
	}
	return pairs
}

func listMembers(members []Member) string {
	if len(members) == 0 {
		return ""
	}
	var ids []string
	for _, m := range members {
		ids = append(ids, m.MemberID)
	}
	return " members=" + strings.Join(ids, ",")
}

func errorName(err error) string {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Message
	}
	if err != nil {
		return err.Error()
	}
	return "ok"
}

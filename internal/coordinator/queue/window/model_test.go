package window_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

// fate is what the model knows of one offset.
type fate struct {
	done, stored, dead, lost bool // stored is done and known to be stored
	crashes                  queuemsg.Crashes
	stage                    queuemsg.Stage
	attempts, failed         int16
	due, since, lockedUntil  int64
	cause, lastError         string
	owner                    window.Owner
}

// world runs a Window, its stored Progress, and a model of both that looks at
// every offset for every question.
type world struct {
	rules  window.Rules
	w      *window.Window
	stored window.Progress
	change *window.Change // on its way to be stored

	now, floor int64
	keys       []int // by offset; -1 is no record, 0 no key
	expires    map[int64]int64
	live       []fate
	taken      []fate // as of change
	durable    []fate
	inbox      []window.DeadLetter // the dead-letter topic
}

// catchUp admits the whole log, as a fetch that wants everything would.
func (x *world) catchUp() {
	x.w.Advance(x.now)
	x.w.Trim(x.floor)
	for len(x.live) < len(x.keys) {
		x.live = append(x.live, fate{})
	}
	for offset := x.w.Next(); offset < int64(len(x.keys)); offset++ {
		if x.keys[offset] >= 0 {
			x.w.Admit(window.Entry{Offset: offset, Key: uint64(x.keys[offset]), Expires: x.expires[offset]})
		}
	}
	x.w.SkipTo(int64(len(x.keys)))
	for i := range x.live {
		f := &x.live[i]
		if f.owner != 0 && f.lockedUntil <= x.now {
			why := "ran out"
			if x.rules.MaxHold > 0 && f.lockedUntil == f.since+x.rules.MaxHold.Milliseconds() {
				why = queuemsg.MaxHold
			}
			x.loseLock(i, why)
		}
		if !f.done && int64(i) < x.floor && f.owner == 0 {
			f.done, f.lost = true, true // also where there was no record, which nobody can tell now
		}
		f.done = f.done || x.keys[i] < 0
		x.expire(i)
	}
}

func (x *world) expire(offset int) {
	if f, at := &x.live[offset], x.expires[int64(offset)]; !f.done && f.owner == 0 && at != 0 && at <= x.now && x.rules.Expire {
		f.done, f.dead, f.cause = true, true, "expired"
	}
}

func (x *world) loseLock(offset int, why string) {
	f := &x.live[offset]
	if f.owner&window.Reporting == 0 || !x.rules.Level2 {
		x.fail(offset, queuemsg.Failure{Error: why})
		return
	}
	if f.crashes == 0 || f.stage >= queuemsg.Started {
		f.crashes++
	}
	if f.stage == queuemsg.StartedAlone {
		f.attempts = max(f.attempts, int16(f.crashes-1))
		x.fail(offset, queuemsg.Failure{Error: why})
	} else {
		x.refund(offset)
	}
}

func (x *world) refund(offset int) {
	f := &x.live[offset]
	f.attempts--
	f.owner, f.failed, f.due = 0, f.attempts, 0
}

func (x *world) fail(offset int, failure queuemsg.Failure) {
	f := &x.live[offset]
	switch f.owner, f.lastError = 0, failure.Error; {
	case int64(offset) < x.floor:
		f.done, f.lost = true, true
	case f.attempts >= x.rules.MaxAttempts:
		f.done, f.dead, f.cause = true, true, "attempts"
	default:
		wait := x.rules.Backoff
		for range f.attempts - 1 {
			wait = min(2*wait, x.rules.MaxBackoff)
		}
		if failure.HasDelay {
			wait = failure.Delay
		}
		f.failed, f.due = f.attempts, x.now+wait.Milliseconds()
	}
}

func (x *world) eligible(offset int) bool {
	for earlier, f := range x.live[:offset] {
		if x.keys[offset] > 0 && x.keys[earlier] == x.keys[offset] && !f.stored {
			return false
		}
	}
	f := x.live[offset]
	return !f.done && f.owner == 0 && f.due <= x.now
}

var owners = rapid.SampledFrom([]window.Owner{1, 2 | window.Reporting, 3 | window.Reporting})

var stages = rapid.SampledFrom([]queuemsg.Stage{0, queuemsg.Unstarted, queuemsg.Started, queuemsg.StartedAlone})

var failures = rapid.SampledFrom([]queuemsg.Failure{{}, {Error: "first"}, {Error: "second", HasDelay: true}, {Delay: 150 * time.Millisecond, HasDelay: true}})

func (x *world) renew(f *fate) {
	if f.lockedUntil = x.now + x.rules.Lock.Milliseconds(); x.rules.MaxHold > 0 {
		f.lockedUntil = min(f.lockedUntil, f.since+x.rules.MaxHold.Milliseconds())
	}
}

func (x *world) acquire(t *rapid.T) {
	owner, most := owners.Draw(t, "owner"), rapid.IntRange(1, 6).Draw(t, "most")
	free := x.rules.MaxLocks
	for _, f := range x.live {
		if f.owner != 0 {
			free--
		}
	}
	var want, got [][3]int64
	for i := range x.live {
		if f := &x.live[i]; len(want) < min(most, free) && x.eligible(i) {
			f.owner, f.attempts, f.since, f.stage = owner, f.attempts+1, x.now, 0
			x.renew(f)
			want = append(want, [3]int64{int64(i), int64(f.attempts), int64(f.crashes)})
		}
	}
	x.w.Promote(len(x.keys))
	if first, ok := x.w.FirstReady(0); ok {
		taken, _ := x.w.Acquire(owner, window.Span{First: first, Last: int64(len(x.keys))}, most)
		for _, d := range taken {
			for offset := d.First; offset <= d.Last; offset++ {
				got = append(got, [3]int64{offset, int64(d.Attempt), int64(d.Crashes)})
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("handed out offsets, attempts and crashes %v, want %v", got, want)
	}
}

func (x *world) acknowledge(t *rapid.T) {
	owner, stray := owners.Draw(t, "owner"), rapid.IntRange(0, 5*len(x.live)).Draw(t, "stray")
	var acks []window.Ack
	valid := true
	for i, f := range x.live {
		if i == stray || f.owner == owner && rapid.Bool().Draw(t, "answer") {
			valid = valid && f.owner == owner
			verdict := rapid.Int8Range(window.Gap, window.Renew).Draw(t, "verdict")
			if n := len(acks) - 1; n >= 0 && acks[n].Last == int64(i-1) {
				acks[n].Last, acks[n].Verdicts = int64(i), append(acks[n].Verdicts, verdict)
			} else {
				acks = append(acks, window.Ack{Span: window.Span{First: int64(i), Last: int64(i)}, Verdicts: []int8{verdict}, Stage: stages.Draw(t, "stage"), Failure: failures.Draw(t, "failure")})
			}
		}
	}
	if err := x.w.Acknowledge(owner, acks); (err == nil) != valid {
		t.Fatalf("acknowledging %v gave %v", acks, err)
	} else if err != nil {
		return
	}
	for _, a := range acks {
		for i, verdict := range a.Verdicts {
			switch f := &x.live[int(a.First)+i]; verdict {
			case window.Release:
				if a.Stage == queuemsg.Unstarted {
					x.refund(int(a.First) + i)
				} else {
					f.crashes = 0
					x.fail(int(a.First)+i, a.Failure)
				}
			case window.Renew:
				f.stage = a.Stage
				x.renew(f)
			default:
				f.owner, f.done, f.dead = 0, true, verdict == window.Reject
				f.cause, f.lastError = "rejected", a.Failure.Error
			}
		}
	}
}

func (x *world) abandon(t *rapid.T) {
	owner := owners.Draw(t, "owner")
	x.w.Abandon(owner)
	for i, f := range x.live {
		if f.owner == owner {
			x.loseLock(i, "its connection")
		}
	}
}

// write takes a change, or stores the one that was taken.
func (x *world) write(t *rapid.T) {
	if x.change == nil {
		x.change, x.taken = new(x.w.TakeChange()), slices.Clone(x.live)
		return
	}
	change := *x.change
	text, _ := window.PackedRuns(change.Runs).MarshalText()
	if err := (*window.PackedRuns)(&change.Runs).UnmarshalText(text); err != nil || !slices.Equal(change.Runs, x.change.Runs) {
		t.Fatalf("packed, %v came back as %v, %v", x.change.Runs, change.Runs, err)
	}
	x.stored.Apply(change)
	x.w.Stored()
	x.change, x.durable = nil, x.taken
	for i, f := range x.taken {
		x.live[i].stored = x.live[i].stored || f.done
	}
}

func (x *world) failover(t *rapid.T) {
	if x.change != nil && rapid.Bool().Draw(t, "the last write arrived") {
		x.write(t)
	}
	if x.rules.Level2 {
		x.stored.Runs.Pack()
	}
	x.w, x.change, x.live = window.New(throughJSON(t, x.stored), x.rules), nil, make([]fate, len(x.keys))
	for i, f := range x.durable {
		x.live[i] = fate{done: f.done, stored: f.done, dead: f.dead, lost: f.lost, crashes: f.crashes, attempts: f.failed, failed: f.failed, due: f.due}
		x.live[i].cause, x.live[i].lastError = f.cause, f.lastError
	}
	for i := range x.floor {
		x.live[i].stored = true
	}
}

func throughJSON(t rapid.TB, p window.Progress) (decoded window.Progress) {
	data, err := json.Marshal(p)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

// post delivers letters to a topic that knows repeats by their numbers.
func (x *world) post(*rapid.T) {
	letters, first := x.w.Letters()
	for i, l := range letters {
		if first+int64(i) > int64(len(x.inbox)) {
			x.inbox = append(x.inbox, l)
		}
	}
	x.w.Published(int64(len(x.inbox)))
}

func (x *world) checkStored(t *rapid.T) {
	start := slices.IndexFunc(x.durable, func(f fate) bool { return !f.done })
	if start < 0 {
		start = len(x.durable)
	}
	if x.stored.Start != int64(start) {
		t.Fatalf("the stored start is %d, want %d", x.stored.Start, start)
	}
	var lost int64
	for _, f := range x.durable {
		if f.lost {
			lost++
		}
	}
	if x.stored.Lost != lost {
		t.Fatalf("%d offsets count as lost, want %d", x.stored.Lost, lost)
	}
	for offset := range x.stored.Errors {
		if x.durable[offset].done || x.expires[offset] == 0 {
			t.Fatalf("the error of offset %d is kept for nothing", offset)
		}
	}
	runs := slices.Collect(x.stored.Runs.All())
	for i := 1; i < len(runs); i++ {
		if a, b := runs[i-1], runs[i]; a.Last >= b.First || a.Last+1 == b.First && a.Outcome == b.Outcome {
			t.Fatalf("runs overlap or are not merged: %v", runs)
		}
	}
}

func TestWindowMatchesModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		x := &world{now: 1000, expires: map[int64]int64{}, rules: window.Rules{
			Lock: 100 * time.Millisecond, MaxLocks: rapid.IntRange(1, 12).Draw(t, "locks"), MaxAttempts: rapid.Int16Range(1, 5).Draw(t, "attempts"),
			Backoff: rapid.SampledFrom([]time.Duration{0, 20 * time.Millisecond}).Draw(t, "backoff"), MaxBackoff: 60 * time.Millisecond,
			DeadLetters: window.Address{Topic: "dead"}, Level2: rapid.Bool().Draw(t, "level 2"), Adopt: rapid.Bool().Draw(t, "no keys"),
			MaxHold: rapid.SampledFrom([]time.Duration{0, 50 * time.Millisecond, 150 * time.Millisecond}).Draw(t, "hold"),
		}}
		x.rules.Expire = x.rules.Level2
		keys := 3
		if x.rules.Adopt {
			keys = 0
		}
		x.w = window.New(window.Progress{}, x.rules)
		steps := []func(*rapid.T){
			x.acquire, x.acquire, x.acquire, x.acknowledge, x.acknowledge, x.acknowledge, x.write, x.write, x.write, x.abandon, x.failover, x.post,
			func(t *rapid.T) {
				x.keys = append(x.keys, rapid.SliceOfN(rapid.IntRange(-1, keys), 1, 8).Draw(t, "keys")...)
			},
			func(t *rapid.T) {
				x.expires[int64(len(x.keys))] = x.now + 10*rapid.Int64Range(-1, 30).Draw(t, "expires")
				x.keys = append(x.keys, rapid.IntRange(0, keys).Draw(t, "key"))
			},
			func(t *rapid.T) { x.now += 10 * rapid.Int64Range(1, 12).Draw(t, "time") },
			func(t *rapid.T) { x.floor = min(x.floor+rapid.Int64Range(0, 1).Draw(t, "deleted"), int64(len(x.keys))) },
		}
		for range 300 {
			rapid.SampledFrom(steps).Draw(t, "step")(t)
			x.catchUp()
			x.checkStored(t)
		}

		for range 4 {
			x.write(t)
		}
		x.post(t)
		var dead []int64
		for i, f := range x.live {
			if f.dead {
				dead = append(dead, int64(i))
			}
		}
		var posted []int64
		for _, l := range x.inbox {
			f := x.live[l.Offset]
			if !x.rules.Level2 {
				f.lastError = ""
			}
			if l.Name() != f.cause || !strings.Contains(string(l.Error), f.lastError) || f.lastError == "" && len(l.Error) > 0 {
				t.Fatalf("offset %d died of %s with the error %q, want %s and %q", l.Offset, l.Name(), l.Error, f.cause, f.lastError)
			}
			posted = append(posted, l.Offset)
		}
		if slices.Sort(posted); !slices.Equal(posted, dead) || x.stored.Dead != int64(len(dead)) {
			t.Fatalf("the dead letters are %v and counted as %d, want %v", posted, x.stored.Dead, dead)
		}
	})
}

package objectstest

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

// ErrInjected is wrapped by every error that a Fault makes up.
var ErrInjected = errors.New("injected fault")

// Op is a set of a store's methods.
type Op uint8

// The methods, and sets of them.
const (
	Put Op = 1 << iota
	Get
	ReadAt
	List
	Delete

	Reads  = Get | ReadAt
	Writes = Put | Delete
	All    = Reads | Writes | List
)

// Fault is what goes wrong with a call.
type Fault uint8

const (
	// Down fails the call, which has no effect.
	Down Fault = iota + 1
	// Throttle is Down with the message of a store that asks for fewer requests.
	Throttle
	// Slow runs the call after the rule's Delay.
	Slow
	// Hang blocks the call until its context ends, even if the rule is removed meanwhile.
	Hang
	// Hold blocks the call until the rule is removed, and then runs it.
	Hold
	// LoseReply runs a Put or Delete, and then fails it.
	LoseReply
	// Late fails a Put or Delete, which takes effect at the next ApplyLate.
	Late
	// Damage flips one bit of what Get or ReadAt returns, without an error.
	Damage
	// Short has Get return half of the object without an error, ReadAt fill half and fail,
	// and List fail after its first object.
	Short
)

// ops returns the methods that f can strike.
func (f Fault) ops() Op {
	switch f {
	case LoseReply, Late:
		return Writes
	case Damage:
		return Reads
	case Short:
		return Reads | List
	}
	return All
}

// Rule says which calls get a Fault. Its other fields are optional.
type Rule struct {
	Fault  Fault
	Ops    Op            // 0 for all that the fault can strike
	Key    string        // text that a key, or the prefix of a listing, must contain
	Skip   int           // matching calls to let through first
	Times  int           // calls to strike; 0 for no limit
	Chance float64       // that a matching call is struck; 0 for always
	Delay  time.Duration // of Slow
}

type rule struct {
	Rule
	struck  int
	removed chan struct{}
}

func (r *rule) strikes(op Op, keys []string, random *rand.Rand) bool {
	switch {
	case op&r.Fault.ops() == 0, r.Ops != 0 && op&r.Ops == 0, r.Times > 0 && r.struck == r.Times,
		!slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, r.Key) }):
		return false
	case r.Skip > 0:
		r.Skip--
		return false
	case r.Chance > 0 && random.Float64() >= r.Chance:
		return false
	}
	r.struck++
	return true
}

// Inject adds a rule, and returns the function that removes it. Of the rules that
// would strike a call, the oldest does.
func (s *Store) Inject(r Rule) (remove func()) {
	added := &rule{Rule: r, removed: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, added)
	return sync.OnceFunc(func() { s.remove(func(r *rule) bool { return r == added }) })
}

// Fail injects a fault into every call that it can strike.
func (s *Store) Fail(f Fault) (remove func()) { return s.Inject(Rule{Fault: f}) }

// Random strikes about the given share of calls, each with one of faults. Without any,
// it uses all but Hang and Hold. Slow takes 20 ms.
func (s *Store) Random(seed uint64, share float64, faults ...Fault) {
	if len(faults) == 0 {
		faults = []Fault{Down, Throttle, Slow, LoseReply, Late, Damage, Short}
	}
	s.mu.Lock()
	s.random = rand.New(rand.NewPCG(seed, 0))
	s.mu.Unlock()
	if share <= 0 {
		return
	}
	for _, f := range faults {
		s.Inject(Rule{Fault: f, Chance: share / float64(len(faults)), Delay: 20 * time.Millisecond})
	}
}

// Heal removes all rules.
func (s *Store) Heal() { s.remove(func(*rule) bool { return true }) }

func (s *Store) remove(match func(*rule) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = slices.DeleteFunc(s.rules, func(r *rule) bool {
		if !match(r) {
			return false
		}
		close(r.removed)
		return true
	})
}

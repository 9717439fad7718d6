package queuemsg

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

// Priority is the setting that ranks a queue's topics: strictly, as in "urgent,bulk", or by weight,
// as in "urgent:9,bulk:1".
const Priority = "queue.priority"

const (
	maxRanked = 32
	maxWeight = 10_000
)

// Ranking is a value of Priority. A topic's rank is its place in Topics. All others share one
// further rank, which is last or has weight 1.
type Ranking struct {
	Topics  []string
	Weights []int // of each of Topics; nil if the ranking is strict
}

// ParseRanking returns a Ranking without topics for an empty value.
func ParseRanking(value string) (r Ranking, err error) {
	for item := range strings.SplitSeq(value, ",") {
		name, weight, weighted := strings.Cut(item, ":")
		if name = strings.TrimSpace(name); name == "" && !weighted {
			continue
		}
		if err := topicname.Check(name); err != nil {
			return Ranking{}, err
		}
		if slices.Contains(r.Topics, name) {
			return Ranking{}, fmt.Errorf("topic %q is ranked twice", name)
		}
		if r.Topics = append(r.Topics, name); len(r.Topics) > maxRanked {
			return Ranking{}, fmt.Errorf("at most %d topics can be ranked", maxRanked)
		}
		if weighted {
			n, err := strconv.Atoi(strings.TrimSpace(weight))
			if err != nil || n < 1 || n > maxWeight {
				return Ranking{}, fmt.Errorf("the weight of topic %q must be 1 to %d, not %.20q", name, maxWeight, weight)
			}
			r.Weights = append(r.Weights, n)
		}
	}
	if !r.Strict() && len(r.Weights) != len(r.Topics) {
		return Ranking{}, errors.New("give a weight to every topic or to none")
	}
	return r, nil
}

func (r Ranking) String() string {
	items := slices.Clone(r.Topics)
	for i, weight := range r.Weights {
		items[i] += ":" + strconv.Itoa(weight)
	}
	return strings.Join(items, ",")
}

// Strict reports whether a rank is served only while those before it are empty.
func (r Ranking) Strict() bool { return len(r.Weights) == 0 }

// Ranks returns how many ranks there are.
func (r Ranking) Ranks() int { return len(r.Topics) + 1 }

// Rank returns a topic's rank.
func (r Ranking) Rank(topic string) int {
	if i := slices.Index(r.Topics, topic); i >= 0 {
		return i
	}
	return len(r.Topics)
}

// Turns decides which rank is served next. By weight, it is start-time fair queuing: a rank that was
// empty has saved up nothing, and is among the next.
type Turns struct {
	Ranking
	order []int
	due   []float64 // each rank's next turn in virtual time, which is 0 now
}

// NewTurns starts with all ranks even.
func NewTurns(r Ranking) *Turns {
	t := &Turns{Ranking: r, due: make([]float64, r.Ranks())}
	for rank := range r.Ranks() {
		t.order = append(t.order, rank)
	}
	t.sort()
	return t
}

func (t *Turns) weight(rank int) int {
	if rank < len(t.Weights) {
		return t.Weights[rank]
	}
	return 1
}

func (t *Turns) sort() {
	slices.SortFunc(t.order, func(a, b int) int {
		return cmp.Or(cmp.Compare(t.due[a], t.due[b]), cmp.Compare(t.weight(b), t.weight(a)), cmp.Compare(a, b))
	})
}

// Order returns the ranks in the order in which to try them. Served changes the slice.
func (t *Turns) Order() []int { return t.order }

// Served counts records against a rank. Those before it in Order must have been empty.
func (t *Turns) Served(rank, records int) {
	if t.Strict() || records == 0 {
		return
	}
	now := t.due[rank]
	for i := range t.due {
		t.due[i] = max(0, t.due[i]-now)
	}
	t.due[rank] = float64(records) / float64(t.weight(rank))
	t.sort()
}

// RankSet has a bit for each rank.
type RankSet uint64

// Has reports whether rank is in the set.
func (s RankSet) Has(rank int) bool { return s&(1<<rank) != 0 }

// Ranked goes with the ShareFetch response of a queue that ranks its topics.
type Ranked struct {
	Priority string
	// Drained has the ranks of which the fetch's partitions had nothing more to give.
	Drained RankSet
}

// Put adds r to a response's tags.
func (r Ranked) Put(tags *kmsg.Tags) {
	if r.Priority != "" {
		tags.Set(ownTag, append(binary.BigEndian.AppendUint64(nil, uint64(r.Drained)), r.Priority...))
	}
}

// RankedOf returns what Put added, or zeros.
func RankedOf(tags *kmsg.Tags) (r Ranked) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == ownTag && len(data) > 8 {
			r = Ranked{string(data[8:]), RankSet(binary.BigEndian.Uint64(data))}
		}
	})
	return r
}

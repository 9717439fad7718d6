package checker

import (
	"math"
	"slices"
	"sync"
)

// never is when an unacknowledged commit ends: it may take effect at any time.
const never = math.MaxInt

// span is a commit or a look at the committed offset, timed by a counter.
type span struct {
	offset       int64
	began, ended int
}

// progress is a group's history in one partition. It is safe for concurrent use.
type progress struct {
	name string

	mu       sync.Mutex
	clock    int
	commits  []*span
	looks    []span
	consumed map[int64]bool
}

func newProgress(name string) *progress {
	return &progress{name: name, commits: []*span{{offset: noOffset}}, consumed: map[int64]bool{}}
}

func (p *progress) consume(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.consumed[offset] = true
}

func (p *progress) now() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clock++
	return p.clock
}

// commit records one attempt.
func (p *progress) commit(offset int64, attempt func() error) error {
	c := &span{offset, p.now(), never}
	err := attempt()
	if err == nil {
		c.ended = p.now()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.commits = append(p.commits, c)
	return err
}

// look records what an attempt to fetch the committed offset finds.
func (p *progress) look(attempt func() (int64, error)) (int64, error) {
	began := p.now()
	offset, err := attempt()
	if err == nil {
		found := span{offset, began, p.now()}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.looks = append(p.looks, found)
	}
	return offset, err
}

// judge checks that each look found a commit which no acknowledged one had
// wholly replaced by then, and that every record below a commit was consumed.
func (p *progress) judge(stored map[int64]sighting) (v Verdict) {
	furthest := int64(noOffset)
	for _, c := range p.commits[1:] {
		if c.ended != never {
			v.Commits++
			furthest = max(furthest, c.offset)
		}
	}
	for _, look := range p.looks {
		latest := p.commits[0]
		for _, c := range p.commits {
			if c.ended < look.began && c.began > latest.began {
				latest = c
			}
		}
		if !slices.ContainsFunc(p.commits, func(c *span) bool {
			return c.offset == look.offset && c.began < look.ended && c.ended >= latest.began
		}) {
			v.flag(Rewound, "%s: the committed offset was %d after a commit of %d was acknowledged", p.name, look.offset, latest.offset)
		}
	}
	for offset, s := range stored {
		if offset < furthest && !p.consumed[offset] {
			v.flag(Skipped, "%s: the group committed %d, and no member saw %v at offset %d", p.name, furthest, s.id, offset)
		}
	}
	return v
}

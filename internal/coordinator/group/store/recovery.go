package store

import "github.com/raftwood/raftwood/internal/coordinator/group/managed"

// Leap follows a recovery that may have lost records. Those may have issued incarnations that the
// queues' shards still hold, so later groups get numbers above To, which is the time in Unix
// nanoseconds.
type Leap struct{ To int64 }

func (*Leap) kind() kind        { return kindLeap }
func (r *Leap) fields(c *coder) { integer(c, &r.To) }
func (r *Leap) apply(s *state)  { s.incarnations = max(s.incarnations, r.To) }

// Renumber raises a share group's incarnation to the one that its queue state has, which only lost
// records had issued. It needs feature level 2.
type Renumber struct {
	Group string
	To    int64
}

func (*Renumber) kind() kind { return kindRenumber }

func (r *Renumber) fields(c *coder) {
	c.string(&r.Group)
	integer(c, &r.To)
}

func (r *Renumber) apply(s *state) {
	s.incarnations = max(s.incarnations, r.To)
	if g := s.groups[r.Group]; g != nil && g.membership.kind == managed.Share {
		g.membership.incarnation = max(g.membership.incarnation, r.To)
	}
}

// Staging returns, for each producer that has staged offsets, the highest Stage.Began among them.
func (s *Store) Staging() map[int64]int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	began := map[int64]int64{}
	for _, groups := range s.staging {
		for g := range groups {
			for _, t := range g.staged {
				for _, offsets := range t.offsets {
					for _, o := range offsets {
						began[o.producer] = max(began[o.producer], o.began)
					}
				}
			}
		}
	}
	return began
}

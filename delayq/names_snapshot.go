package delayq

import (
	"cmp"
	"slices"

	"github.com/raftwood/raftwood/internal/base/codec"
)

// frozenNames is the part of a frozenState that holds ids and schedules.
type frozenNames struct {
	salt      salt
	schedules []schedule
	ids       idIndex
}

func (n *names) frozen() *frozenNames { return &frozenNames{n.salt, n.copySchedules(), n.ids.clone()} }

func (n *frozenNames) appendTo(out []byte) []byte {
	out = codec.Append(append(out, n.salt[:]...), int64(len(n.schedules)))
	for _, s := range n.schedules {
		out = codec.Append(s.appendTo(out), s.offset, s.since, s.anchor, s.after, s.last, s.sealed)
	}
	return n.ids.appendTo(out)
}

// readNames takes the state's open transactions, to rebuild what is not saved.
func readNames(in *codec.Reader, open map[int64]*effects) *names {
	n := newNames(salt{})
	in.Fill(n.salt[:])
	for range in.Count() {
		s := &schedule{
			declaration: readDeclaration(in),
			offset:      in.Int(), since: in.Int(), anchor: in.Int(), after: in.Int(), last: in.Int(), sealed: in.Int(),
		}
		s.key = n.digest([]byte(s.name), true)
		if n.schedules[s.key] = s; s.sealed != noTick {
			n.ticking[s.sealed] = s
		}
		n.declared++
	}
	n.ids = readIDIndex(in)
	var undecided []namedChange
	for _, g := range open {
		undecided = append(undecided, g.named...)
	}
	slices.SortFunc(undecided, func(a, b namedChange) int { return cmp.Compare(a.offset, b.offset) })
	n.await(undecided)
	return n
}

func (d declaration) appendTo(out []byte) []byte {
	return codec.Append(codec.AppendBytes(codec.AppendBytes(codec.AppendBytes(out, d.name), d.cron), d.zone), d.every)
}

func readDeclaration(in *codec.Reader) declaration {
	return declaration{string(in.Bytes()), timing{cron: string(in.Bytes()), zone: string(in.Bytes()), every: in.Int()}}
}

// declaredMark takes the place of a due time in a saved change that declares a schedule.
const declaredMark = -1

func appendChanges(out []byte, changes []namedChange) []byte {
	out = codec.Append(out, int64(len(changes)))
	for _, c := range changes {
		if out = codec.Append(c.key.appendTo(out), c.offset); c.declared != nil {
			out = c.declared.appendTo(codec.Append(out, declaredMark))
		} else {
			out = codec.Append(out, c.due)
		}
	}
	return out
}

func readChanges(in *codec.Reader) (changes []namedChange) {
	for range in.Count() {
		c := namedChange{key: readDigest(in), ticket: ticket{offset: in.Int(), due: in.Int()}}
		if c.due == declaredMark {
			c.due, c.declared = 0, new(readDeclaration(in))
		}
		changes = append(changes, c)
	}
	return changes
}

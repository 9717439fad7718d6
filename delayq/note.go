package delayq

import (
	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
)

// note is the entry with which the staging leader seals records and records their release.
type note struct {
	sealThrough int64
	delivered   delivery             // as committed in the target
	ticks       []tick               // sealed with the records
	salt        salt                 // unless it is zero, ids and schedules take effect from here on
	resumed     []backupmsg.Schedule // only a restore writes these
}

func (n note) encode() []byte {
	named := len(n.delivered.late) > 0 || len(n.ticks) > 0 || n.salt != salt{} || len(n.resumed) > 0
	out := n.delivered.cursor.appendTo(codec.Append(encodeVersion(nil, named), n.sealThrough))
	if !named {
		return out
	}
	out = codec.Append(n.delivered.late.appendTo(out), int64(len(n.ticks)))
	for _, t := range n.ticks {
		out = codec.Append(t.key.appendTo(out), t.since, t.due)
	}
	out = append(out, n.salt[:]...)
	for _, s := range n.resumed {
		out = codec.Append(out, s.Offset, s.Anchor, s.After, s.Last)
	}
	return out
}

func decodeNote(data []byte) (note, error) {
	in, named := decode(data)
	n := note{sealThrough: in.Int(), delivered: delivery{cursor: readCursor(in)}}
	if named {
		n.delivered.late = readLateTicks(in)
		for range in.Count() {
			n.ticks = append(n.ticks, tick{key: readDigest(in), since: in.Int(), due: in.Int()})
		}
		in.Fill(n.salt[:])
		for rest := in.Rest(); len(rest) > 0; rest = in.Rest() {
			in = codec.NewReader(rest)
			n.resumed = append(n.resumed, backupmsg.Schedule{Offset: in.Int(), Anchor: in.Int(), After: in.Int(), Last: in.Int()})
		}
	}
	return n, finish(in, "note")
}

package window

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"iter"
	"slices"
	"sort"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// chunkRuns bounds what a change to one run has to copy.
const chunkRuns = 128

// Runs is an ascending list of runs that do not overlap. The zero value is empty.
type Runs struct {
	chunks [][]Run // none is empty, and none is ever changed, so clones share them
	count  int
	packed bool
}

// Len is the number of runs.
func (l Runs) Len() int { return l.count }

// IsZero reports whether there are no runs.
func (l Runs) IsZero() bool { return l.count == 0 }

// All yields the runs in order.
func (l Runs) All() iter.Seq[Run] {
	return func(yield func(Run) bool) {
		for _, chunk := range l.chunks {
			for _, r := range chunk {
				if !yield(r) {
					return
				}
			}
		}
	}
}

func (l Runs) clone() Runs {
	l.chunks = slices.Clone(l.chunks)
	return l
}

// first returns the lowest run, or one that starts at Never.
func (l *Runs) first() Run {
	if l.count == 0 {
		return Run{Span: Span{Never, Never}}
	}
	return l.chunks[0][0]
}

func (l *Runs) dropFirst() {
	if l.count--; l.count == 0 {
		*l = Runs{}
	} else if l.chunks[0] = l.chunks[0][1:]; len(l.chunks[0]) == 0 {
		l.chunks[0], l.chunks = nil, l.chunks[1:]
	}
}

// overwrite lays ascending runs over the list. It replaces only the chunks that they touch.
func (l *Runs) overwrite(runs []Run) {
	for len(runs) > 0 {
		chunks := l.chunks
		from := sort.Search(len(chunks)-1, func(i int) bool { return chunks[i][len(chunks[i])-1].Last >= runs[0].First-1 })
		to, n := min(from+1, len(chunks)), 0
		for ; n < len(runs) && (n == 0 || to == len(chunks) || runs[n].First < chunks[to][0].First); n++ {
			for to < len(chunks) && chunks[to][0].First <= runs[n].Last+1 {
				to++
			}
		}
		old := slices.Concat(chunks[from:to]...)
		l.count -= len(old)
		merged := overlay(old, runs[:n])
		l.count += len(merged)
		if len(merged) < chunkRuns/4 && to < len(chunks) {
			merged, to = append(merged, chunks[to]...), to+1
		}
		l.chunks, runs = slices.Replace(chunks, from, to, split(merged)...), runs[n:]
	}
}

// overlay returns old with runs laid over it. It may change old.
func overlay(old, runs []Run) []Run {
	merged := make([]Run, 0, len(old)+len(runs))
	for _, r := range runs {
		for len(old) > 0 && old[0].First <= r.Last {
			if old[0].First < r.First {
				merged = appendRun(merged, Run{Span{old[0].First, min(old[0].Last, r.First-1)}, old[0].Outcome})
			}
			if old[0].Last > r.Last {
				old[0].First = r.Last + 1
				break
			}
			old = old[1:]
		}
		merged = appendRun(merged, r)
	}
	for _, r := range old {
		merged = appendRun(merged, r)
	}
	return merged
}

func appendRun(runs []Run, r Run) []Run {
	if n := len(runs) - 1; n >= 0 && runs[n].Last+1 == r.First && runs[n].Outcome == r.Outcome {
		runs[n].Last = r.Last
		return runs
	}
	return append(runs, r)
}

// split cuts runs into chunks of equal size, each with memory of its own.
func split(runs []Run) (chunks [][]Run) {
	for left := (len(runs) + chunkRuns - 1) / chunkRuns; left > 0; left-- {
		n := len(runs) / left
		chunks, runs = append(chunks, slices.Clone(runs[:n])), runs[n:]
	}
	return chunks
}

// Pack makes the list's JSON a string of varints instead of an array, until the list is next empty.
// That takes a fifth of the bytes, and needs feature level 2.
func (l *Runs) Pack() { l.packed = l.count > 0 }

// packedDone takes the place of the attempts in a packed run that is Done.
const packedDone = -1

// MarshalJSON implements json.Marshaler.
func (l Runs) MarshalJSON() ([]byte, error) {
	if !l.packed {
		return json.Marshal(slices.Concat(l.chunks...))
	}
	return append(base64.StdEncoding.AppendEncode([]byte{'"'}, pack(l.All(), l.count)), '"'), nil
}

// PackedRuns are runs in any order, whose JSON is that of a packed list. They need feature level 2.
type PackedRuns []Run

// MarshalText implements encoding.TextMarshaler.
func (p PackedRuns) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, pack(slices.Values(p), len(p))), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *PackedRuns) UnmarshalText(text []byte) (err error) {
	*p, err = unpack(text)
	return err
}

func pack(runs iter.Seq[Run], count int) []byte {
	data := codec.Append(nil, int64(count))
	var last, due, expires int64
	for r := range runs {
		data, last = codec.Append(data, r.First-last, r.Last-r.First), r.Last
		if r.Done {
			data = codec.Append(data, packedDone)
		} else {
			data = codec.Append(data, int64(r.Attempts), int64(r.Crashes), r.Due-due, r.Expires-expires)
			due, expires = r.Due, r.Expires
		}
	}
	return data
}

// UnmarshalJSON reads either form. It refuses a field that it does not know.
func (l *Runs) UnmarshalJSON(data []byte) (err error) {
	var runs []Run
	packed := data[0] == '"'
	if packed {
		runs, err = unpack(data[1 : len(data)-1])
	} else {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(&runs)
	}
	*l = Runs{chunks: split(runs), count: len(runs), packed: packed}
	return err
}

func unpack(text []byte) ([]Run, error) {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return nil, err
	}
	in := codec.NewReader(data)
	runs := make([]Run, in.Count())
	var last, due, expires int64
	for i := range runs {
		r := &runs[i]
		r.First = last + in.Int()
		r.Last = r.First + in.Int()
		last = r.Last
		if attempts := in.Int(); attempts == packedDone {
			r.Done = true
		} else {
			r.Attempts, r.Crashes = int16(attempts), queuemsg.Crashes(in.Int())
			due, expires = due+in.Int(), expires+in.Int()
			r.Due, r.Expires = due, expires
		}
	}
	return runs, in.Finish()
}

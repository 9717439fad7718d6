package delayq

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"

	"github.com/raftwood/raftwood/internal/base/codec"
)

// digest stands for an id or a schedule's name. See names.digest.
type digest struct{ high, low uint64 }

const digestBytes = 16

func (d digest) compare(e digest) int {
	if d.high != e.high {
		return cmp.Compare(d.high, e.high)
	}
	return cmp.Compare(d.low, e.low)
}

func digestFrom(b []byte) digest {
	return digest{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
}

func (d digest) appendTo(out []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, d.high), d.low)
}

func readDigest(in *codec.Reader) digest {
	var b [digestBytes]byte
	in.Fill(b[:])
	return digestFrom(b[:])
}

// idIndex maps digests to offsets. A Go map would not do, since a checkpoint would have to copy all
// of it while no entry can be applied. Here a bucket is replaced and never changed, so a copy of the
// list of buckets is a snapshot. The zero value is empty.
type idIndex struct {
	// There is a power of two of buckets. The leading bits of a digest pick one, and each is sorted.
	buckets [][]idEntry
	count   int
}

type idEntry struct {
	key    digest
	offset int64
}

// The buckets are split once they average more than bucketEntries, and joined once they average
// less than an eighth of that.
const bucketEntries = 32

func (x *idIndex) bucketOf(key digest) int {
	high, _ := bits.Mul64(key.high, uint64(len(x.buckets)))
	return int(high)
}

func (x *idIndex) put(key digest, offset int64) {
	if x.buckets == nil {
		x.buckets = make([][]idEntry, 1)
	}
	b := &x.buckets[x.bucketOf(key)]
	i, found := search(*b, key)
	after := (*b)[i:]
	if found {
		after = after[1:]
	} else {
		x.count++
	}
	if *b = slices.Concat((*b)[:i], []idEntry{{key, offset}}, after); x.count > bucketEntries*len(x.buckets) {
		x.split()
	}
}

func search(bucket []idEntry, key digest) (int, bool) {
	return slices.BinarySearchFunc(bucket, key, func(e idEntry, key digest) int { return e.key.compare(key) })
}

func (x *idIndex) get(key digest) (offset int64, found bool) {
	if x.count > 0 {
		b := x.buckets[x.bucketOf(key)]
		if i, found := search(b, key); found {
			return b[i].offset, true
		}
	}
	return 0, false
}

// split doubles the buckets, and copies no entry.
func (x *idIndex) split() {
	old := x.buckets
	x.buckets = make([][]idEntry, 2*len(old))
	for i, b := range old {
		half := sort.Search(len(b), func(j int) bool { return x.bucketOf(b[j].key) > 2*i })
		x.buckets[2*i], x.buckets[2*i+1] = b[:half], b[half:]
	}
}

// shrink joins the buckets while they are nearly empty.
func (x *idIndex) shrink() {
	for len(x.buckets) > 1 && x.count < len(x.buckets)*bucketEntries/8 {
		joined := make([][]idEntry, len(x.buckets)/2)
		for i := range joined {
			joined[i] = slices.Concat(x.buckets[2*i], x.buckets[2*i+1])
		}
		x.buckets = joined
	}
}

// retain removes from bucket i the entries that keep does not accept.
func (x *idIndex) retain(i int, keep func(offset int64) bool) {
	old := x.buckets[i]
	kept := make([]idEntry, 0, 2*bucketEntries)
	for _, e := range old {
		if keep(e.offset) {
			kept = append(kept, e)
		}
	}
	if len(kept) < len(old) {
		x.buckets[i], x.count = slices.Concat(kept), x.count-len(old)+len(kept)
	}
}

func (x *idIndex) clone() idIndex { return idIndex{slices.Clone(x.buckets), x.count} }

func (x *idIndex) appendTo(out []byte) []byte {
	const usualEntryBytes = digestBytes + 5
	out = slices.Grow(codec.Append(out, int64(x.count)), x.count*usualEntryBytes)
	var last int64
	for _, b := range x.buckets {
		for _, e := range b {
			out, last = codec.Append(e.key.appendTo(out), e.offset-last), e.offset
		}
	}
	return out
}

func readIDIndex(in *codec.Reader) idIndex {
	x := idIndex{count: in.Count()}
	x.buckets = make([][]idEntry, 1<<bits.Len(uint(x.count/bucketEntries)))
	var bucket []idEntry
	var last idEntry
	for i := range x.count {
		e := idEntry{readDigest(in), last.offset + in.Int()}
		if !in.Require(i == 0 || last.key.compare(e.key) < 0) {
			return idIndex{}
		}
		if at := x.bucketOf(last.key); at != x.bucketOf(e.key) {
			x.buckets[at], bucket = slices.Concat(bucket), bucket[:0]
		}
		bucket, last = append(bucket, e), e
	}
	x.buckets[x.bucketOf(last.key)] = bucket
	return x
}

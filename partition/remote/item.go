package remote

import (
	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// maxLevel is more than 63 bits of offsets need at the least fanout.
const maxLevel = 64

// Item describes an object, in a catalog or in an index page. For a page, all but the Name and
// the sizes sum up the objects below it.
type Item struct {
	Name
	// size is the object's own, and its last indexBytes are its index. A page is all index.
	size, indexBytes int64

	// bytes and objects count the objects of records.
	bytes, objects int64
	// floor is the log start offset once the records have expired. It is below End if they end in
	// private batches, before which a consumer may stand.
	floor int64
	// maxTime is the greatest timestamp of a record, or -1.
	maxTime int64
	// An object's retention counts from one time, in Unix nanoseconds. These are the least and the greatest.
	oldest, newest int64
	lastEpoch      int32
}

// Encode appends the item as varints.
func (it Item) Encode(out []byte) []byte {
	return codec.Append(out, int64(it.Level), it.First, it.End, it.Serial, int64(it.Term), int64(it.Owner), int64(it.Sum),
		it.size, it.indexBytes, it.bytes, it.objects, it.floor, it.maxTime, it.oldest, it.newest, int64(it.lastEpoch))
}

// DecodeItem reads what Encode wrote.
func DecodeItem(in *codec.Reader) Item {
	it := Item{
		Name: Name{Level: int(in.Int()), First: in.Int(), End: in.Int(), Serial: in.Int(), Term: uint64(in.Int()), Owner: uint64(in.Int()), Sum: uint64(in.Int())},
		size: in.Int(), indexBytes: in.Int(), bytes: in.Int(), objects: in.Int(),
		floor: in.Int(), maxTime: in.Int(), oldest: in.Int(), newest: in.Int(), lastEpoch: int32(in.Int()),
	}
	in.Require(0 <= it.Level && it.Level <= maxLevel && 0 <= it.First && it.First < it.End && it.floor <= it.End &&
		0 < it.indexBytes && it.indexBytes <= it.size && it.size <= objects.MaxBytes)
	return it
}

func encodeItems(out []byte, items []Item) []byte {
	out = codec.Append(out, int64(len(items)))
	for _, it := range items {
		out = it.Encode(out)
	}
	return out
}

// decodeItems reads a list in which each item begins where the one before ends.
func decodeItems(in *codec.Reader) (items []Item) {
	for i := range in.Count() {
		it := DecodeItem(in)
		if !in.Require(i == 0 || it.First == items[i-1].End) {
			return nil
		}
		items = append(items, it)
	}
	return items
}

// sumUp returns the item of a page that lists these, but for the fields that depend on its bytes.
func sumUp(items []Item) Item {
	page := items[len(items)-1]
	page.Name = Name{First: items[0].First, End: page.End, Level: page.Level + 1}
	for _, it := range items[:len(items)-1] {
		page.bytes += it.bytes
		page.objects += it.objects
		page.maxTime, page.oldest, page.newest = max(page.maxTime, it.maxTime), min(page.oldest, it.oldest), max(page.newest, it.newest)
	}
	return page
}

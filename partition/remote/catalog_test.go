package remote

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

func TestACatalogRecordsOnlyWhatFits(t *testing.T) {
	item := func(serial, first, end int64, level int) Item {
		return Item{Name: Name{Serial: serial, First: first, End: end, Level: level}}
	}
	for _, c := range []struct {
		name  string
		start int64
		next  Item
		want  string
	}{
		{"the next object", 0, item(3, 30, 40, 0), "4: 0-10 10-20 20-30 30-40"},
		{"a gap", 0, item(3, 31, 40, 0), "4: 0-10 10-20 20-30"},
		{"an overlap", 0, item(3, 29, 40, 0), "4: 0-10 10-20 20-30"},
		{"records that are not committed", 0, item(3, 30, 51, 0), "4: 0-10 10-20 20-30"},
		{"an earlier serial", 0, item(2, 30, 40, 0), "3: 0-10 10-20 20-30"},
		{"a later serial", 0, item(4, 30, 40, 0), "3: 0-10 10-20 20-30"},
		{"an object that retention has entered", 35, item(3, 30, 40, 0), "4: 30-40"},
		{"an object that retention has passed", 40, item(3, 30, 40, 0), "4:"},
		{"a gap after the start", 35, item(3, 36, 40, 0), "4:"},
		{"a page", 0, item(3, 0, 20, 1), "4: 0-20 20-30"},
		{"a page that retention has entered", 15, item(3, 0, 20, 1), "4: 0-20 20-30"},
		{"a page that splits an object", 0, item(3, 5, 20, 1), "4: 0-10 10-20 20-30"},
	} {
		var catalog Catalog
		for i := range int64(3) {
			catalog.Record(item(i, 10*i, 10*i+10, 0), 0, 50)
		}
		earlier := catalog
		catalog.Trim(c.start)
		catalog.Record(c.next, c.start, 50)
		equal(t, c.name, spans(catalog), c.want)
		equal(t, "a copy from before "+c.name, spans(earlier), "3: 0-10 10-20 20-30")
	}
}

func spans(c Catalog) string {
	text := fmt.Sprint(c.Serial, ":")
	for _, it := range c.items {
		text += fmt.Sprintf(" %d-%d", it.First, it.End)
	}
	return text
}

func TestACatalogGrowsWithTheLogarithm(t *testing.T) {
	var c Catalog
	for offset := range int64(20_000) {
		c.Record(Item{Name: Name{Serial: c.Serial, First: offset, End: offset + 1}, objects: 1}, 0, offset+1)
		for items := c.overflow(defaultFanout); items != nil; items = c.overflow(defaultFanout) {
			page := sumUp(items)
			page.Serial = c.Serial
			c.Record(page, 0, offset+1)
		}
	}
	_, objects := c.Size(0)
	equal(t, "objects", objects, 20_000)
	equal(t, "at most three levels of items", len(c.items) < 3*2*defaultFanout, true)
}

// TestTheTreeAgainstAList checks every search through the pages against the plain list of objects.
func TestTheTreeAgainstAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, store := rand.New(rand.NewPCG(1, 2)), objectstest.New(t)
		h := newHistory(t, Config{Store: store, ObjectBytes: 800, Fanout: 2})
		// Retention answers from the pages at hand, and has them all after a few rounds.
		settled := func(round func() int64) (offset int64) {
			for range 8 {
				offset = round()
				synctest.Wait()
			}
			return offset
		}
		for range 60 {
			h.add([]int{random.IntN(300), random.IntN(30), 1, 2}[:1+random.IntN(4)]...)
			if random.IntN(6) == 0 {
				h.start = min(h.start+random.Int64N(8), h.end()-1)
				h.catalog.Trim(h.start)
			}
			in := codec.NewReader(h.catalog.Encode(nil))
			h.catalog = DecodeCatalog(in)
			must(t, in.Finish())
			live := h.objects[endingAfter(h.objects, h.start):]

			census, kept := h.log.Census(h.catalog, h.start), []Name(nil)
			for _, text := range store.Keys(t, "") {
				key, _ := ParseKey(text)
				garbage, err := census.Garbage(t.Context(), key.Name)
				if must(t, err); garbage {
					must(t, store.Delete(t.Context(), text))
				} else if key.Name.Level == 0 {
					kept = append(kept, key.Name)
				}
			}
			equal(t, "the objects that are kept", slices.EqualFunc(kept, live, func(n Name, it Item) bool { return n == it.Name }), true)
			orphan := live[random.IntN(len(live))].Name
			orphan.Sum++
			for serial, want := range map[int64]bool{orphan.Serial: true, h.catalog.Serial: false} {
				orphan.Serial = serial
				garbage, err := census.Garbage(t.Context(), orphan)
				must(t, err)
				equal(t, fmt.Sprint("garbage ", orphan), garbage, want)
			}

			at := h.start + random.Int64N(h.end()-h.start)
			block, err := await(func() (Block, error) { return h.log.FindTime(h.catalog, h.start, at) })
			must(t, err)
			equal(t, "the time is in the block", block.Batches[0].MaxTime() <= at && at <= block.Batches[len(block.Batches)-1].MaxTime(), true)
			block.Release()

			epochEnd, err := await(func() (string, error) {
				found, end, ok, err := h.log.EpochEnd(h.catalog, h.start, int32(at/5))
				return fmt.Sprint(found, end, ok), err
			})
			must(t, err)
			if next := at/5*5 + 5; next < h.end() {
				equal(t, "an epoch's end", epochEnd, fmt.Sprint(at/5, next, true))
			} else {
				equal(t, "the last epoch's end", epochEnd, "0 0 false")
			}

			expired, oversize, keep := h.start, h.start, random.Int64N(int64(len(live))*500)
			for i, it := range live {
				var later int64
				for _, it := range live[i+1:] {
					later += it.bytes
				}
				if it.End-1 <= at {
					expired = it.End
				}
				if later >= keep {
					oversize = it.End
				}
			}
			equal(t, "expired", settled(func() int64 { offset, _ := h.log.Expired(h.catalog, h.start, at); return offset }), expired)
			equal(t, "oversize", settled(func() int64 { return h.log.Oversize(h.catalog, h.start, keep) }), oversize)
		}
		equal(t, "pages of pages", h.catalog.items[0].Level > 1, true)
		h.log = newHistory(t, h.log.Config()).log
		h.replay(h.start)
	})
}

package remote

import (
	"errors"
	"flag"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

var update = flag.Bool("update", false, "write the fixture of a format that has not been released")

const fixture = "testdata/format-1"

func fixtureHistory(t testing.TB, store objects.Store) *history {
	h := newHistory(t, Config{Store: store, ObjectBytes: 800, Fanout: 2})
	for i := range 4 {
		h.add(10*i, 1, 250)
	}
	return h
}

func TestTheFixtureIsReadWhole(t *testing.T) {
	store := objectstest.New(t)
	h := fixtureHistory(t, store)
	if *update {
		must(t, errors.Join(os.RemoveAll(fixture), os.MkdirAll(fixture, 0o755), os.WriteFile(filepath.Join(fixture, "catalog"), h.catalog.Encode(nil), 0o644)))
		for _, key := range store.Keys(t, "") {
			data, err := store.Get(t.Context(), key)
			must(t, errors.Join(err, os.WriteFile(filepath.Join(fixture, filepath.Base(key)), data, 0o644)))
		}
	}
	stored, err := os.ReadFile(filepath.Join(fixture, "catalog"))
	must(t, err)
	in := codec.NewReader(stored)
	h.catalog = DecodeCatalog(in)
	must(t, in.Finish())
	h.log = newHistory(t, Config{Store: objects.Folder(fixture)}).log.tier.Log("", nil)
	equal(t, "the catalog", spans(h.catalog), "5: 0-6 6-9 9-12")
	h.replay(0)
}

// decodeObject decodes all of an object of records.
func decodeObject(it Item, data []byte) error {
	x, err := decodeIndex(it, data[it.size-it.indexBytes:])
	if err != nil {
		return err
	}
	for _, b := range x.blocks {
		if _, err := decodeBlock(b, data[b.position:b.position+b.size]); err != nil {
			return err
		}
	}
	return nil
}

func sampleObject(t testing.TB) (Item, []byte) {
	store := objectstest.New(t)
	it := fixtureHistory(t, store).objects[0]
	data, err := store.Get(t.Context(), store.Keys(t, "")[0])
	must(t, errors.Join(err, decodeObject(it, data)))
	return it, data
}

func TestEveryByteIsChecked(t *testing.T) {
	it, data := sampleObject(t)
	for i := range data {
		damaged := slices.Clone(data)
		damaged[i] ^= 1 << (i % 8)
		if err := decodeObject(it, damaged); !errors.Is(err, errDamaged) {
			t.Fatalf("byte %d gave %v", i, err)
		}
	}
}

func TestAnUnknownVersionIsRefused(t *testing.T) {
	data := codec.Append([]byte(recordsMagic), 9)
	if _, err := decodeIndex(Item{Name: Name{Sum: indexSum(data)}}, data); err == nil || !strings.Contains(err.Error(), "version 9") {
		t.Fatalf("got %v", err)
	}
}

// FuzzDecode gives the decoders bytes whose checksums are right. What they accept must be usable.
func FuzzDecode(f *testing.F) {
	it, data := sampleObject(f)
	index := data[it.size-it.indexBytes:]
	x, err := decodeIndex(it, index)
	must(f, err)
	first := x.blocks[0]
	f.Add(index)
	f.Add(data[:first.size])
	f.Add(encodePage([]Item{it}))
	f.Add(Catalog{Serial: 1, items: []Item{it}}.Encode(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		it, entry := it, first
		it.Sum, entry.sum = indexSum(data), crc32.Checksum(data, castagnoli)
		if x, err := decodeIndex(it, data); err == nil {
			for _, b := range x.blocks {
				equal(t, "the block is in the object", 0 <= b.position && 0 < b.batchBytes && b.position+b.size <= it.size, true)
			}
		}
		if int64(len(data)) >= entry.batchBytes {
			if batches, err := decodeBlock(entry, data); err == nil {
				equal(t, "the block's end", batches[len(batches)-1].LastOffset()+1, entry.end)
			}
		}
		it.Level = 1
		if items, err := decodePage(it, data); err == nil {
			equal(t, "the page's end", sumUp(items).End, it.End)
		}
		in := codec.NewReader(data)
		if c := DecodeCatalog(in); in.Finish() == nil {
			equal(t, "the catalog again", spans(DecodeCatalog(codec.NewReader(c.Encode(nil)))), spans(c))
		}
	})
}

func TestKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offsets, numbers := rapid.Int64Min(0), rapid.Uint64()
		key := Key{Cluster: "c-_1", Topic: [16]byte{3: 0xfe}, Partition: rapid.Int32Min(0).Draw(t, "partition"), Name: Name{
			First: offsets.Draw(t, "first"), End: offsets.Draw(t, "end"), Serial: offsets.Draw(t, "serial"), Term: numbers.Draw(t, "term"),
			Owner: numbers.Draw(t, "owner"), Sum: numbers.Draw(t, "sum"), Level: rapid.IntRange(0, maxLevel).Draw(t, "level"),
		}}
		if parsed, ok := ParseKey(key.String()); !ok || parsed != key {
			t.Fatalf("%v was parsed as %v", key, parsed)
		}
		if other := (Name{End: offsets.Draw(t, "other end")}); other.End < key.Name.End && other.String() >= key.Name.String() {
			t.Fatalf("%v sorts after %v", other, key.Name)
		}
		for _, foreign := range []string{key.String() + "x", "x" + key.String(), key.String() + "/x", "tiered/c/claims/1"} {
			if _, ok := ParseKey(foreign); ok {
				t.Fatalf("%s was parsed", foreign)
			}
		}
	})
}

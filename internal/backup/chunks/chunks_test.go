package chunks

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/test/rig/objectstest"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

const prefix = "backups/c/"

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func open(t *testing.T, store *objectstest.Store) *Repository {
	t.Helper()
	return must(Open(t.Context(), store, prefix))(t)
}

func nothing(Ref) bool    { return false }
func everything(Ref) bool { return true }

// sweep removes what is not needed, with nobody else at work.
func sweep(t *testing.T, store *objectstest.Store, needed func(Ref) bool) error {
	r := open(t, store)
	return r.Remove(t.Context(), must(r.Garbage(t.Context(), needed))(t), func() error { return nil })
}

func spoil(t *testing.T, store *objectstest.Store, key string) {
	must(0, store.Put(t.Context(), key, []byte("RWC1 and then nonsense")))(t)
}

func TestNoChangeToAnObjectGivesOtherBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := bytes.Repeat(rapid.SliceOf(rapid.Byte()).Draw(t, "data"), rapid.IntRange(1, 50).Draw(t, "repeats"))
		object := encode(data)
		if got, err := decode(object, RefOf(data)); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("got %q, %v", got, err)
		}
		at := rapid.IntRange(0, len(object)-1).Draw(t, "position")
		if _, err := decode(object[:at], RefOf(data)); err == nil {
			t.Fatal("a part of the object passed")
		}
		object[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		if got, err := decode(object, RefOf(data)); err == nil && !bytes.Equal(got, data) {
			t.Fatalf("got %q", got)
		}
	})
}

func TestAChunkIsStoredOnceAndCompressed(t *testing.T) {
	store, data := objectstest.New(t), []byte(strings.Repeat("record ", 1000))
	for range 2 {
		r := open(t, store)
		must(r.Put(t.Context(), data))(t)
		if got := must(r.Get(t.Context(), must(r.Put(t.Context(), data))(t)))(t); !bytes.Equal(got, data) {
			t.Errorf("got %q", got)
		}
	}
	if counts := store.Counts(); counts.Puts != 1 || counts.BytesPut > 100 {
		t.Errorf("%d puts of %d bytes", counts.Puts, counts.BytesPut)
	}
}

func TestALateDeletionMissesAChunkThatWasStoredAgain(t *testing.T) {
	store, data := objectstest.New(t), []byte("records")
	ref := must(open(t, store).Put(t.Context(), data))(t)
	heal := store.Inject(objectstest.Rule{Fault: objectstest.Late, Ops: objectstest.Delete})
	if err := sweep(t, store, nothing); !errors.Is(err, objectstest.ErrInjected) {
		t.Fatal(err)
	}
	heal()
	must(open(t, store).Put(t.Context(), data))(t)
	must(store.ApplyLate())(t)
	must(open(t, store).Get(t.Context(), ref))(t)

	must(0, sweep(t, store, everything))(t)
	if keys := store.Keys(t, prefix); len(keys) != 1 {
		t.Errorf("the store has %q", keys)
	}
}

func TestARefusedRemovalLeavesNoTrace(t *testing.T) {
	store, refusal := objectstest.New(t), errors.New("busy")
	r := open(t, store)
	ref := must(r.Put(t.Context(), []byte("records")))(t)
	before := store.Keys(t, prefix)
	err := r.Remove(t.Context(), must(r.Garbage(t.Context(), nothing))(t), func() error {
		if open(t, store).Has(ref) {
			t.Error("a backup that begins now would rely on the chunk")
		}
		return refusal
	})
	if after := store.Keys(t, prefix); !errors.Is(err, refusal) || !slices.Equal(after, before) {
		t.Errorf("got %v, and the store has %q", err, after)
	}
}

func TestARetiredCopyStaysWhileItsReplacementIsDamaged(t *testing.T) {
	store, data := objectstest.New(t), []byte("records")
	r := open(t, store)
	ref := must(r.Put(t.Context(), data))(t)
	must(r.retire(t.Context(), r.copiesOf(ref)))(t)
	r = open(t, store)
	must(r.Put(t.Context(), data))(t)
	spoil(t, store, r.copiesOf(ref)[0].key(prefix))

	must(0, sweep(t, store, everything))(t)
	must(open(t, store).Get(t.Context(), ref))(t)
}

func TestAnUnreadableNoticeStopsReuseUntilAPrune(t *testing.T) {
	store := objectstest.New(t)
	r := open(t, store)
	ref := must(r.Put(t.Context(), []byte("records")))(t)
	spoil(t, store, must(r.retire(t.Context(), []Copy{newCopy(Ref{})}))(t)[0])
	if r = open(t, store); r.Has(ref) {
		t.Error("the chunk is reused, though the notice might name it")
	}
	must(r.Get(t.Context(), ref))(t)

	must(0, sweep(t, store, everything))(t)
	if !open(t, store).Has(ref) {
		t.Error("the chunk is still not reused")
	}
}

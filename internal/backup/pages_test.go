package backup

import (
	"slices"
	"testing"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/backup/records"
)

func TestALongListThatMovesOnSharesMostOfItsPages(t *testing.T) {
	all := make([]records.Chunk, 10_100)
	for i := range all {
		all[i] = records.Chunk{Ref: chunks.RefOf([]byte{byte(i), byte(i >> 8)}), Bytes: 8 << 20, First: int64(i) * 1000, End: int64(i+1) * 1000}
	}
	repo := must(chunks.Open(t.Context(), newMemory(), "x/"))(t)
	must(newEntry(t.Context(), repo, records.ID{}, records.Partition{Chunks: all[:10_000]}))(t)
	first := repo.Written()
	e := must(newEntry(t.Context(), repo, records.ID{}, records.Partition{Chunks: all[100:]}))(t)
	if second := repo.Written() - first; second > first/20 || len(e.Pages) > 500 {
		t.Errorf("the list took %d bytes, and then %d, in %d pages", first, second, len(e.Pages))
	}
	if !slices.Equal(must(e.get(t.Context(), repo))(t).Chunks, all[100:]) {
		t.Error("another list came back")
	}
}

package queue

import (
	"bytes"
	"testing"

	"github.com/raftwood/raftwood/internal/batch"
	"github.com/raftwood/raftwood/internal/queue/window"
)

func TestAnExcerptHidesNoDamage(t *testing.T) {
	b, err := batch.Build(batch.None, batch.Producer{ID: -1}, batch.Record{Value: []byte("first")}, batch.Record{Value: []byte("second")})
	if err != nil {
		t.Fatal(err)
	}
	b[bytes.Index(b, []byte("first"))] ^= 1
	if _, err := batch.Parse(new(excerpts).cut(b, make([]window.Delivery, 1))); err == nil {
		t.Error("a damaged record was given a right checksum")
	}
}

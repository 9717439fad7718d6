package partition

import (
	"encoding/hex"
	"testing"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/log"
)

// tieredState is a stored state of version 2: one object for the offsets 0 to 9, which are evicted.
const tieredState = "0214020200001400060ec601e80750e8070214d00fa01fa01f06003c000000000000000000000000000000"

func TestTheStoredFormOfATieredState(t *testing.T) {
	s := state{highWatermark: 30}
	equal(t, "the version without a catalog", s.frozen().encode()[0], 1)
	item := codec.Append(nil, 0, 0, 10, 0, 3, 7, 99, 500, 40, 500, 1, 10, 1000, 2000, 2000, 3)
	for _, c := range []command{{kind: recordObject, payload: item}, {kind: moveLocalStart, offset: 20}} {
		must(t, applyWhole(&s, log.Entry{Data: c.encode()}))
	}
	equal(t, "the stored form", hex.EncodeToString(s.frozen().encode()), tieredState)

	stored, err := hex.DecodeString(tieredState)
	must(t, err)
	s, err = decodeState(stored)
	must(t, err)
	equal(t, "the local start, which stopped at the catalog's end", [2]int64{s.localStart(), s.tier.catalog.End()}, [2]int64{10, 10})
	if applyWhole(&s, log.Entry{Data: command{kind: recordObject, payload: append(item, 0)}.encode()}) == nil {
		t.Error("an item with an unknown field was applied")
	}
}

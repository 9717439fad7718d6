package queue

import (
	"bytes"
	"errors"
	"testing"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

func TestAShardRefusesWhatItDoesNotKnow(t *testing.T) {
	s := newShards().Machine(0)
	known := store.Encode(store.Command{Group: []byte("q"), Seek: []store.Seek{{Start: 3}}})
	must(t, s.Apply(log.Entry{Index: 1, Data: known}).(applied).err)
	before := s.Freeze()()
	withField := func(data []byte) []byte {
		return bytes.Replace(data, []byte(`"start":3`), []byte(`"start":4,"new":1`), 1)
	}
	for name, data := range map[string][]byte{
		"a version":      append([]byte{99}, known[1:]...),
		"a command":      append(known[:1:1], `{"group":"cQ==","life":1,"pause":true}`...),
		"a nested field": withField(known),
		"a tail":         append(bytes.Clone(known), "{}"...),
		"nothing":        nil,
	} {
		if err, _ := s.Apply(log.Entry{Index: 2, Data: data}).(error); !errors.Is(err, replication.ErrUnknownEntry) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	if s.Restore(withField(before)) == nil {
		t.Error("a snapshot lost a field unseen")
	}
	if !bytes.Equal(s.Freeze()(), before) {
		t.Error("the state has changed")
	}
}

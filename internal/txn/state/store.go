package state

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"sync"

	"github.com/raftwood/raftwood/internal/formats"
)

// formatVersion is the first byte of all that Encode returns. JSON follows.
const formatVersion = formats.Transactions

// Encode returns a record, a snapshot or a message between brokers.
func Encode(v any) []byte {
	data, _ := json.Marshal(v) // every type that is passed can be encoded
	return append([]byte{formatVersion}, data...)
}

// Decode reads what Encode returned.
func Decode(data []byte, into any) error {
	if len(data) == 0 || data[0] != formatVersion {
		return fmt.Errorf("transaction data has format version %v, and this broker reads version %d", data[:min(len(data), 1)], formatVersion)
	}
	return json.Unmarshal(data[1:], into)
}

// Record is an entry of a shard's log.
type Record struct {
	ID string `json:"id"`
	*Change
}

// Store is the committed state of one shard. It is safe for concurrent use, and
// its zero value is the founding state.
type Store struct {
	mu sync.Mutex
	contents
	err error
}

type contents struct {
	States map[string]State `json:"states,omitempty"`
	// Unread holds the first record that could not be decoded and all after it.
	// Snapshots carry them, so that a newer version can still apply them.
	Unread [][]byte `json:"unread,omitempty"`
}

// Apply carries out an encoded Record, and keeps no reference to it.
func (s *Store) Apply(data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.apply(data)
}

func (s *Store) apply(data []byte) {
	r := Record{Change: new(Change)}
	if s.err == nil {
		s.err = Decode(data, &r)
	}
	switch {
	case s.err != nil:
		s.Unread = append(s.Unread, bytes.Clone(data))
	case r.Phase == Unknown:
		delete(s.States, r.ID)
	default:
		if s.States == nil {
			s.States = map[string]State{}
		}
		s.States[r.ID] = s.States[r.ID].With(r.Change)
	}
}

// All returns the state of every id. It fails if a record could not be read,
// since when they are stale.
func (s *Store) All() (map[string]State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.States), s.err
}

// Snapshot returns the whole state. Equal states give equal bytes.
func (s *Store) Snapshot() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Encode(s.contents)
}

// Restore replaces the state with a snapshot's; an empty one is the founding
// state. On error nothing changes.
func (s *Store) Restore(snapshot []byte) error {
	var restored contents
	if len(snapshot) > 0 {
		if err := Decode(snapshot, &restored); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contents, s.err = contents{States: restored.States}, nil
	for _, data := range restored.Unread {
		s.apply(data)
	}
	return nil
}

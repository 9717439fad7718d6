package state

import (
	"fmt"
	"maps"
	"sync"

	"github.com/raftwood/raftwood/internal/base/formats"
)

var format = formats.JSON{Name: "transaction data", Version: formats.Transactions}

// Encode returns a record, a snapshot or a message between brokers.
func Encode(v any) []byte { return format.Encode(v) }

// Decode reads what Encode returned. It refuses a field that it does not know.
func Decode(data []byte, into any) error { return format.DecodeExactly(data, into) }

// Record is an entry of a shard's log.
type Record struct {
	ID string `json:"id"`
	*Change
}

// Store is the committed state of one shard. It is safe for concurrent use, and
// its zero value is the initial state.
type Store struct {
	mu sync.Mutex
	contents
}

type contents struct {
	States map[string]State `json:"states,omitempty"`
}

// Apply carries out an encoded Record, and keeps no reference to it. One that
// cannot be decoded gives an error, and changes nothing.
func (s *Store) Apply(data []byte) error {
	r := Record{Change: new(Change)}
	if err := Decode(data, &r); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r.Phase {
	case Unknown:
		delete(s.States, r.ID)
	case Empty, Ongoing, Committed, Aborted:
		if s.States == nil {
			s.States = map[string]State{}
		}
		s.States[r.ID] = s.States[r.ID].With(r.Change)
	default:
		return fmt.Errorf("transaction record has phase %d, which this broker does not know", r.Phase)
	}
	return nil
}

// All returns the state of every id.
func (s *Store) All() map[string]State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.States)
}

// Freeze copies the state, and returns a function that encodes the copy. Equal states give
// equal bytes.
func (s *Store) Freeze() func() []byte {
	frozen := contents{States: s.All()} // a State's slices are replaced, never changed
	return func() []byte { return Encode(frozen) }
}

// Restore replaces the state with a snapshot's; an empty one is the initial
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
	s.contents = restored
	return nil
}

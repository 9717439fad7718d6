package quota

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// MaxQuotas limits a cluster. Each kind that an entity has counts as one.
const MaxQuotas = 30_000

// Table is a cluster's quotas. It never changes, and nil has none.
type Table struct{ entries map[Key]entry }

type entry struct {
	rate float64
	// incarnation stays through changes of rate. It tells a quota from a deleted one with its key.
	incarnation *byte
}

// Client is who uses a quota. One that has not logged in has the user ANONYMOUS.
type Client struct{ User, ID string }

// With returns the table that follows from some changes.
func (t *Table) With(changes []Quota) *Table {
	if len(changes) == 0 {
		return t
	}
	entries := map[Key]entry{}
	if t != nil {
		maps.Copy(entries, t.entries)
	}
	for _, q := range changes {
		if entries[q.Key] = (entry{q.Rate, cmp.Or(entries[q.Key].incarnation, new(byte))}); q.Rate == 0 {
			delete(entries, q.Key)
		}
	}
	if len(entries) == 0 {
		return nil
	}
	return &Table{entries}
}

// Len counts the quotas.
func (t *Table) Len() int {
	if t == nil {
		return 0
	}
	return len(t.entries)
}

// All returns the quotas by user, client id and kind.
func (t *Table) All() (all []Quota) {
	if t == nil {
		return nil
	}
	for key, e := range t.entries {
		all = append(all, Quota{key, e.rate})
	}
	slices.SortFunc(all, compare)
	return all
}

func (t *Table) entry(key Key) entry {
	if t == nil {
		return entry{}
	}
	return t.entries[key]
}

// find returns the quota that applies to a client, by Kafka's order of precedence.
func (t *Table) find(c Client, kind Kind) (Quota, bool) {
	for _, user := range [...]string{c.User, Default, ""} {
		for i, id := range [...]string{c.ID, Default, ""} {
			if i == 0 && id == "" {
				continue // the lack of an id must not outrank the default
			}
			key := Key{Entity{user, id}, kind}
			if rate := t.entry(key).rate; rate > 0 {
				return Quota{key, rate}, true
			}
		}
	}
	return Quota{}, false
}

// MarshalJSON is for the controller's snapshots.
func (t *Table) MarshalJSON() ([]byte, error) { return json.Marshal(t.All()) }

// UnmarshalJSON fills a new Table.
func (t *Table) UnmarshalJSON(data []byte) error {
	var all []Quota
	err := json.Unmarshal(data, &all)
	if filled := t.With(all); filled != nil {
		*t = *filled
	}
	return err
}

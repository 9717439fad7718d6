// Package quota holds Kafka's client quotas. A [Table] says which apply to a client, and a
// [Ledger] keeps one broker's account of what clients have used. Neither knows of connections.
package quota

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Kind is what a quota limits, under Kafka's name.
type Kind string

// The kinds of quota. A byte rate counts bytes, and Request counts hundredths of a second of CPU time.
const (
	Produce Kind = "producer_byte_rate"
	Fetch   Kind = "consumer_byte_rate"
	Request Kind = "request_percentage"
)

// Kinds lists them all.
var Kinds = []Kind{Produce, Fetch, Request}

// Check refuses a kind that is not enforced.
func (k Kind) Check() error {
	if slices.Contains(Kinds, k) {
		return nil
	}
	return invalid("the quota %.100q is not supported, only %s, %s and %s", k, Produce, Fetch, Request)
}

// CheckRate refuses what cannot be a quota of this kind.
func (k Kind) CheckRate(rate float64) error {
	switch {
	case math.IsNaN(rate) || rate <= 0 || rate > math.MaxInt64:
		return invalid("%s must be above 0 and at most 2^63, not %v", k, rate)
	case k != Request && rate != math.Trunc(rate):
		return invalid("%s must be a whole number of bytes, not %v", k, rate)
	}
	return nil
}

// The types of an entity's parts in Kafka's requests.
const (
	UserType     = "user"
	ClientIDType = "client-id"
)

// Default, as a name in an Entity, gives each user or client id a quota of its own.
const Default = "<default>"

// maxNameBytes limits a name in an Entity.
const maxNameBytes = 512

// Entity is whom a quota is for. A part that is empty does not matter, so that all its
// values share the quota.
type Entity struct {
	User     string `json:"user,omitempty"`
	ClientID string `json:"clientId,omitempty"`
}

// Part is a part of an Entity in Kafka's requests, where a null name is the default.
type Part struct {
	Type string
	Name *string
}

// EntityOf is the reverse of [Entity.Parts].
func EntityOf(parts []Part) (e Entity, err error) {
	if len(parts) == 0 {
		return e, invalid("a quota needs a user, a client id or both")
	}
	for _, p := range parts {
		name := &e.User
		switch p.Type {
		case UserType:
		case ClientIDType:
			name = &e.ClientID
		default:
			return e, invalid("quotas by %.100q are not supported, only by %s and %s", p.Type, UserType, ClientIDType)
		}
		switch {
		case *name != "":
			return e, invalid("the entity has %s twice", p.Type)
		case p.Name == nil:
			*name = Default
		case *p.Name == "" || len(*p.Name) > maxNameBytes || !utf8.ValidString(*p.Name):
			return e, invalid("the name of a %s must be 1 to %d bytes of UTF-8", p.Type, maxNameBytes)
		case *p.Name == Default || *p.Name == "*":
			return e, invalid("%q is not a name or a pattern: ask for the default %s", *p.Name, p.Type)
		case p.Type == ClientIDType && delaymsg.IsReader(*p.Name):
			return e, invalid("%s is no part of a client id for its quotas: leave it out", delaymsg.ReaderSuffix)
		default:
			*name = *p.Name
		}
	}
	return e, nil
}

// Parts returns the entity as Kafka's requests have it.
func (e Entity) Parts() (parts []Part) {
	for _, p := range []Part{{UserType, &e.User}, {ClientIDType, &e.ClientID}} {
		switch *p.Name {
		case "":
		case Default:
			parts = append(parts, Part{Type: p.Type})
		default:
			parts = append(parts, p)
		}
	}
	return parts
}

func (e Entity) String() string {
	var words []string
	for _, p := range e.Parts() {
		if noun := strings.ReplaceAll(p.Type, "-", " "); p.Name == nil {
			words = append(words, "the default "+noun)
		} else {
			words = append(words, fmt.Sprintf("%s %q", noun, *p.Name))
		}
	}
	return strings.Join(words, " with ")
}

// A Key names one quota.
type Key struct {
	Entity
	Kind Kind `json:"kind"`
}

// A Quota is a rate a second, on each broker. As a change, a rate of 0 removes it.
type Quota struct {
	Key
	Rate float64 `json:"rate,omitempty"`
}

func compare(a, b Quota) int {
	return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.Kind, b.Kind))
}

func invalid(format string, args ...any) error {
	return kafkaerr.New(kerr.InvalidRequest, format, args...)
}

package wire

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
)

// A Rule is asked before a request's handler, and returns nil or the response
// that refuses the request.
type Rule func(*access.Rights, kmsg.Request) kmsg.Response

// unguarded is the gate of a Mux that is never given one.
var unguarded = access.NewGate(access.Config{})

// Guard has clients log in at gate, and puts each API behind its rule. A nil rule
// leaves the checks to the handler. It comes after the last handler is added, and
// fails if rules has no entry for one, so that none is served by oversight.
func (m *Mux) Guard(gate *access.Gate, rules map[int16]Rule) error {
	m.add(kmsg.SASLHandshake.Int16(), &route{maxVersion: 1, request: kmsg.SASLHandshake.Request, sasl: (*conn).saslHandshake})
	m.add(kmsg.SASLAuthenticate.Int16(), &route{maxVersion: 2, request: kmsg.SASLAuthenticate.Request, sasl: (*conn).saslAuthenticate})
	m.gate = gate
	for _, key := range slices.Sorted(maps.Keys(m.routes)) {
		r := m.routes[key]
		rule, listed := rules[key]
		switch {
		case !listed:
			return fmt.Errorf("API key %d (%s) has no access rule", key, kmsg.NameForKey(key))
		case rule == nil:
		case r.serve == nil:
			return fmt.Errorf("%s must make its own checks", kmsg.NameForKey(key))
		default:
			r.serve = rule.before(r.serve)
		}
	}
	return nil
}

func (rule Rule) before(serve func(context.Context, Client, kmsg.Request) Body) func(context.Context, Client, kmsg.Request) Body {
	return func(ctx context.Context, c Client, req kmsg.Request) Body {
		if refusal := rule(c.Rights, req); refusal != nil {
			return message{refusal}
		}
		return serve(ctx, c, req)
	}
}

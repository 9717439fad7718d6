package worker

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// A record that a queue has passed over is gone for it. So where the other settings follow the code
// that started last, the bindings cover those of every version that runs, and narrow only once a
// single version is left.

// versioned matches the id of a member that stores its settings, and captures its bindings' fingerprint.
var versioned = regexp.MustCompile(`^[0-9a-f]{12}-([0-9a-f]{12}-)`)

// union returns bindings that match whatever either of two does. No bindings match everything.
func union(a, b string) string {
	if a == "" || b == "" {
		return ""
	}
	items := strings.Split(a, ",")
	for item := range strings.SplitSeq(b, ",") {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return strings.Join(items, ",")
}

// bindingsAtStart returns the worker's own, joined with the stored ones if any worker runs.
func (s *steward) bindingsAtStart(ctx context.Context) (bindings string, err error) {
	own := s.Settings[queuemsg.Bindings]
	if !s.Whole {
		return own, nil
	}
	members, present, err := client.DescribeQueue(ctx, s.client, s.Queue)
	if err != nil || !slices.ContainsFunc(members, versioned.MatchString) {
		return own, err
	}
	return union(client.Declared(present)[queuemsg.Bindings], own), nil
}

// reviewBindings returns what should be stored in place of stored. Widening is at once. Narrowing
// takes two reviews, since a worker stores its bindings before it joins.
func (s *steward) reviewBindings(ctx context.Context, stored string) string {
	own, before := s.Settings[queuemsg.Bindings], s.surplus
	s.surplus = nil
	if wide := union(stored, own); wide != stored || stored == own {
		return wide
	}
	members, err := client.QueueMembers(ctx, s.client, s.Queue)
	if err != nil || slices.ContainsFunc(members, func(id string) bool {
		match := versioned.FindStringSubmatch(id)
		return match != nil && match[1] != fingerprint(own)
	}) {
		return stored
	}
	if before != nil && *before == stored {
		return own
	}
	s.surplus = &stored
	return stored
}

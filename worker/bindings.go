package worker

import (
	"fmt"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/routing"
)

// Binding matches the records that meet both its Key and its Headers. It needs at least one of them.
type Binding struct {
	// Topic, if set, is the only one of Config.Topics to which the binding applies.
	Topic string

	// Key is a pattern for a message's RoutingKey, such as "order.*.eu" or "audit.#". Dots separate
	// its words. The word * stands for one word, and # for any number.
	Key string

	// Headers must all be on the record, or with Any at least one of them. A name matches in any
	// letter case, and a value exactly.
	Headers map[string]string
	Any     bool
}

func (c Config) bindings() (all []routing.Binding) {
	for _, b := range c.Bindings {
		var headers []routing.Header
		for _, name := range slices.Sorted(maps.Keys(b.Headers)) {
			headers = append(headers, routing.Header{Name: name, Value: b.Headers[name]})
		}
		all = append(all, routing.Binding{Topic: b.Topic, Key: b.Key, Headers: headers, Any: b.Any})
	}
	return all
}

// spelledOut also binds all of each topic to which no binding applies, so that joining the bindings
// with another version's cannot narrow that topic.
func (c Config) spelledOut() []routing.Binding {
	all := c.bindings()
	for _, name := range c.Topics {
		if !slices.ContainsFunc(all, func(b routing.Binding) bool { return b.Topic == "" || b.Topic == name }) {
			all = append(all, routing.Binding{Topic: name, Key: "#"})
		}
	}
	return all
}

// checkBindings refuses what would otherwise leave a topic unbound, and so deliver all of it.
func (c Config) checkBindings() error {
	for _, b := range c.Bindings {
		if b.Topic != "" && !slices.Contains(c.Topics, b.Topic) {
			return fmt.Errorf("Config.Bindings names topic %q, which is not one that the worker reads", b.Topic)
		}
	}
	if err := routing.Check(c.bindings()); err != nil {
		return fmt.Errorf("Config.Bindings: %w", err)
	}
	return nil
}

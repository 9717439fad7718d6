package telemetry

import (
	"slices"

	"github.com/raftwood/raftwood/producer"
)

// A carrier lets a propagator read and add headers.
type carrier []producer.Header

// Get returns the last value, as Kafka's clients do.
func (c *carrier) Get(key string) string {
	for _, h := range slices.Backward(*c) {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

func (c *carrier) Set(key, value string) {
	*c = append(*c, producer.Header{Key: key, Value: []byte(value)})
}

func (c *carrier) Keys() []string {
	keys := make([]string, len(*c))
	for i, h := range *c {
		keys[i] = h.Key
	}
	return keys
}

// without returns a copy that lacks those keys.
func (c *carrier) without(keys []string) carrier {
	return slices.DeleteFunc(slices.Clone(*c), func(h producer.Header) bool { return slices.Contains(keys, h.Key) })
}

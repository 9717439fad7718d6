package group

import "github.com/raftwood/raftwood/internal/kafka/batch"

// AbortMarkers returns a marker for each transaction that has staged offsets in this broker's
// replica of a shard. It would drop those, and leaves later transactions alone.
func (c *Coordinator) AbortMarkers(shard int32) (markers []batch.Marker) {
	for producer, began := range c.shards[shard].store.Staging() {
		markers = append(markers, batch.Marker{ProducerID: producer, Decision: began + 1})
	}
	return markers
}

// Package tiermsg holds what brokers tell Raftwood's own clients about tiered storage: tagged
// fields in Kafka's responses, which other clients pass over, and a part of the cluster's layout.
package tiermsg

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// LoadingTag marks a partition in the answer to a Fetch that does not wait: it has no records only
// because they are on their way from the object store. The field is empty.
const LoadingTag = 10_000

// LatestTiered is the timestamp with which ListOffsets asks for the last offset in the object store.
// The answer for a tiered partition has a Partition under partitionTag.
const LatestTiered = -5

const partitionTag = 10_000

// Loading reports whether a fetched partition has LoadingTag.
func Loading(p *kmsg.FetchResponseTopicPartition) (loading bool) {
	p.UnknownTags.Each(func(tag uint32, _ []byte) { loading = loading || tag == LoadingTag })
	return loading
}

// Usage says where the records of a partition are, or of several.
type Usage struct {
	LocalBytes   int64 `json:"local_bytes"` // on the leader's disk
	TieredBytes  int64 `json:"tiered_bytes"`
	PendingBytes int64 `json:"pending_bytes"` // that await their upload
	// Lag is the longest that any of those has waited.
	Lag time.Duration `json:"lag"`
}

// Add takes in another partition.
func (u *Usage) Add(other Usage) {
	u.LocalBytes += other.LocalBytes
	u.TieredBytes += other.TieredBytes
	u.PendingBytes += other.PendingBytes
	u.Lag = max(u.Lag, other.Lag)
}

// Partition is a tiered partition as its leader sees it.
type Partition struct {
	Usage
	LocalStart int64 `json:"local_start"`
	End        int64 `json:"end"` // the offset after the last in the store, or 0
	// Problem says why uploads fail, or which object is missing. It is empty if all is well.
	Problem string `json:"problem,omitempty"`
}

// Put adds p to an answer for LatestTiered.
func (p Partition) Put(tags *kmsg.Tags) {
	data, _ := json.Marshal(p) // this type cannot fail
	tags.Set(partitionTag, data)
}

// PartitionIn returns what Put has added, if anything.
func PartitionIn(tags *kmsg.Tags) (p Partition, found bool) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == partitionTag {
			found = json.Unmarshal(data, &p) == nil
		}
	})
	return p, found
}

// Cluster sums up the tiered partitions whose leaders have answered.
type Cluster struct {
	Topics int `json:"topics"`
	Usage
	Problems []Problem `json:"problems,omitempty"`
	// Inert counts the topics that stored remote.storage.enable=true while it had no effect, and
	// InertTopics names some.
	Inert       int      `json:"inert,omitempty"`
	InertTopics []string `json:"inert_topics,omitempty"`
	// Kept says that the store has objects from before the cluster was copied or restored.
	Kept bool `json:"kept,omitempty"`
}

// Problem is why a broker cannot use the object store.
type Problem struct {
	Broker     int32  `json:"broker"`
	Partitions int    `json:"partitions"` // that it leads, and cannot upload
	Reason     string `json:"reason"`
}

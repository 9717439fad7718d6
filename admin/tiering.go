package admin

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// TierUsage says where the records of tiered partitions are. A record that is uploaded and still
// within the local retention counts in both places.
type TierUsage struct {
	LocalBytes   int64 `json:"local_bytes"`   // on the leaders' disks, and so of one replica
	TieredBytes  int64 `json:"tiered_bytes"`  // in the object store
	PendingBytes int64 `json:"pending_bytes"` // that await their upload
	// LagMillis is the longest that any of those has waited.
	LagMillis int64 `json:"lag_ms"`
}

// TieredPartition is one partition's use of the object store.
type TieredPartition struct {
	TierUsage
	LocalStart int64  `json:"local_start"` // earlier offsets are read from the store
	End        *int64 `json:"end"`         // the offset after the last in the store, if it has any
	Problem    string `json:"problem"`     // why uploads fail or which object is missing, or empty
}

// TieringReport is a cluster's use of the object store, as far as the partitions' leaders have answered.
type TieringReport struct {
	Topics int `json:"topics"`
	TierUsage
	Problems []TieringProblem `json:"problems"`
	// Inert counts the topics that stored remote.storage.enable=true while it had no effect, and
	// InertTopics names up to 64. They are not tiered until it is set again.
	Inert       int      `json:"inert"`
	InertTopics []string `json:"inert_topics"`
	// Kept says that the store has objects from before the cluster was copied or restored.
	Kept bool `json:"kept"`
}

// TieringProblem is why a broker cannot use the object store.
type TieringProblem struct {
	Broker     int32  `json:"broker"`
	Partitions int    `json:"partitions"` // that it leads, and cannot upload
	Reason     string `json:"reason"`
}

func tierUsage(u tiermsg.Usage) TierUsage {
	return TierUsage{u.LocalBytes, u.TieredBytes, u.PendingBytes, u.Lag.Milliseconds()}
}

func tieringReport(c *tiermsg.Cluster) *TieringReport {
	if c == nil {
		return nil
	}
	report := &TieringReport{
		Topics: c.Topics, TierUsage: tierUsage(c.Usage), Problems: []TieringProblem{},
		Inert: c.Inert, InertTopics: append([]string{}, c.InertTopics...), Kept: c.Kept,
	}
	for _, p := range c.Problems {
		report.Problems = append(report.Problems, TieringProblem(p))
	}
	return report
}

// addTiering asks the leaders of a topic that may be tiered, and whose offsets they have just given.
func (c *Client) addTiering(ctx context.Context, report *TopicReport) {
	if slices.ContainsFunc(report.Settings, func(s SettingReport) bool { return s.Name == topic.RemoteStorage && s.Value == "false" }) {
		return
	}
	asked := kmsg.ListOffsetsRequestTopic{Topic: report.Name}
	for _, p := range report.Partitions {
		if p.End != nil {
			one := kmsg.NewListOffsetsRequestTopicPartition()
			one.Partition, one.Timestamp = p.Partition, tiermsg.LatestTiered
			asked.Partitions = append(asked.Partitions, one)
		}
	}
	if len(asked.Partitions) == 0 {
		return
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{asked}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	resp, _ := req.RequestWith(ctx, c.kafka) // it has the answers of the leaders that gave one
	if resp == nil {
		return
	}
	for _, t := range resp.Topics {
		for _, answer := range t.Partitions {
			p, tiered := tiermsg.PartitionIn(&answer.UnknownTags)
			if !tiered || answer.Partition < 0 || int(answer.Partition) >= len(report.Partitions) {
				continue
			}
			described := &TieredPartition{TierUsage: tierUsage(p.Usage), LocalStart: p.LocalStart, Problem: p.Problem}
			if p.End > 0 {
				described.End = &p.End
			}
			report.Partitions[answer.Partition].Tiered = described
		}
	}
}

package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// ClusterReport has no voters or moves for a user who may not describe the cluster,
// and then counts only the topics that the user may describe.
type ClusterReport struct {
	ID         string  `json:"id"`
	Controller *int32  `json:"controller"`
	Voters     []int32 `json:"voters"` // of the controller
	// Level is the cluster's feature level, if a broker that is up gives it.
	Level *int32 `json:"feature_level"`
	// LevelAwaits has the brokers that are down or lack a higher level that others support.
	LevelAwaits []int32 `json:"feature_level_awaits"`
	// Recovering has the lost brokers of a recovery that has not finished.
	Recovering []int32 `json:"recovering"`
	// Restoring counts the topics that a restore from a backup has yet to finish.
	Restoring int `json:"restoring,omitempty"`
	Health
	// Balancing says that the balancer has not finished after a change of brokers. Moves lists some
	// of the partitions that Moving counts.
	Balancing bool              `json:"balancing"`
	Moving    int               `json:"moving"`
	Moves     []MoveReport      `json:"moves"`
	Brokers   []BrokerReport    `json:"brokers"`
	Diverged  []DivergedReplica `json:"diverged"`
	// Tiering is nil for a cluster that has nothing to do with tiered storage.
	Tiering *TieringReport `json:"tiering,omitempty"`
}

// Health counts partitions by their state, as the answering broker sees them.
type Health struct {
	Topics          int `json:"topics"`
	Partitions      int `json:"partitions"`
	Leaderless      int `json:"leaderless"`
	UnderReplicated int `json:"under_replicated"`
}

// DivergedReplica has been set aside, since it holds committed records which its partition lacks.
type DivergedReplica struct {
	Broker    int32  `json:"broker"`
	Partition string `json:"partition"` // as TOPIC-INDEX, or "controller"
	From      int64  `json:"from"`
	To        int64  `json:"to"` // the offset after the last
	Folder    string `json:"folder"`
}

// BrokerReport is one member.
type BrokerReport struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Raft     string `json:"raft"`
	Rack     string `json:"rack"`
	Draining bool   `json:"draining"`
	Up       bool   `json:"up"`
	Version  string `json:"version"` // empty if it is not known
	Leads    int    `json:"leads"`
	Replicas int    `json:"replicas"`
	// Listeners are its named ones. Address is that of the listener on which the report was asked for.
	Listeners []string `json:"listeners"`
}

// MoveReport is a partition on its way to other replicas. It has no sizes while its leader does not give them.
type MoveReport struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
	Bytes     *int64  `json:"bytes"`
	Copied    *int64  `json:"copied"`
}

// MissingListeners returns the brokers that lack a listener which another has, by its name.
func (r ClusterReport) MissingListeners() map[string][]int32 {
	missing := map[string][]int32{}
	for _, b := range r.Brokers {
		for _, name := range b.Listeners {
			missing[name] = nil
		}
	}
	for name := range missing {
		for _, b := range r.Brokers {
			if !slices.Contains(b.Listeners, name) {
				missing[name] = append(missing[name], b.ID)
			}
		}
	}
	maps.DeleteFunc(missing, func(_ string, ids []int32) bool { return ids == nil })
	return missing
}

// probeTimeout is how long a broker has to answer before it counts as down.
const probeTimeout = 4 * time.Second

// Cluster describes the brokers, and the health of the partitions, the internal ones included.
func (c *Client) Cluster(ctx context.Context) (ClusterReport, error) {
	metadata, err := c.kadm.Metadata(ctx)
	if err != nil {
		return ClusterReport{}, inspect.Refusal("cannot describe the cluster", err, "")
	}
	layout, err := inspect.Layout(ctx, c.kafka)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		layout = visibleLayout(metadata)
	} else if err != nil {
		return ClusterReport{}, err
	}
	report := summarize(metadata, layout)
	report.noteLevels(probe(ctx, c.kafka, report.Brokers))
	report.Brokers = c.addAbsent(ctx, report.Brokers)
	return report, nil
}

// addAbsent adds what the cluster knows of the brokers that metadata leaves out, if it says.
func (c *Client) addAbsent(ctx context.Context, brokers []BrokerReport) []BrokerReport {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeFencedBrokers = true
	resp, err := req.RequestWith(ctx, c.kafka)
	if err != nil {
		return brokers
	}
	for _, known := range resp.Brokers {
		i, listed := slices.BinarySearchFunc(brokers, known.NodeID, func(b BrokerReport, id int32) int { return cmp.Compare(b.ID, id) })
		if !listed {
			brokers = slices.Insert(brokers, i, BrokerReport{ID: known.NodeID, Up: !known.IsFenced, Listeners: []string{}})
		}
		brokers[i].Address = cmp.Or(brokers[i].Address, net.JoinHostPort(known.Host, strconv.Itoa(int(known.Port))))
	}
	return brokers
}

// visibleLayout makes do with metadata, in which a replica on its way counts as out of sync.
func visibleLayout(metadata kadm.Metadata) clustermsg.Layout {
	layout := clustermsg.Layout{Leader: -1, Health: clustermsg.Health{Topics: len(metadata.Topics)}}
	held, leads := map[int32]int{}, map[int32]int{}
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		layout.Partitions++
		if p.Leader < 0 {
			layout.Leaderless++
		} else if leads[p.Leader]++; len(p.ISR) < len(p.Replicas) {
			layout.UnderReplicated++
		}
		for _, id := range p.Replicas {
			held[id]++
		}
	})
	for id, n := range held {
		layout.Brokers = append(layout.Brokers, clustermsg.Broker{ID: id, Leads: leads[id], Replicas: n})
	}
	return layout
}

func summarize(metadata kadm.Metadata, layout clustermsg.Layout) ClusterReport {
	report := ClusterReport{
		ID: metadata.Cluster, Controller: inspect.Known(layout.Leader), Voters: []int32{}, Health: Health(layout.Health),
		Balancing: layout.Balancing, Moving: layout.Moving, Moves: []MoveReport{}, LevelAwaits: []int32{},
		Diverged: []DivergedReplica{}, Recovering: append([]int32{}, layout.Recovering...), Restoring: layout.Restoring,
	}
	report.Tiering = tieringReport(layout.Tiering)
	for _, d := range layout.Diverged {
		report.Diverged = append(report.Diverged, DivergedReplica(d))
	}
	for _, m := range layout.Moves {
		move := MoveReport{Topic: m.Topic, Partition: m.Partition, From: m.From, To: m.To}
		if m.Bytes > 0 {
			move.Bytes, move.Copied = &m.Bytes, &m.Copied
		}
		report.Moves = append(report.Moves, move)
	}
	brokers := map[int32]*BrokerReport{}
	member := func(id int32) *BrokerReport { // metadata leaves out brokers that are down
		if brokers[id] == nil {
			brokers[id] = &BrokerReport{ID: id, Listeners: []string{}}
		}
		return brokers[id]
	}
	for _, b := range metadata.Brokers {
		if member(b.NodeID).Address = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))); b.Rack != nil {
			member(b.NodeID).Rack = *b.Rack
		}
	}
	for _, b := range layout.Brokers {
		m := member(b.ID)
		m.Raft, m.Rack, m.Draining, m.Leads, m.Replicas = b.Raft, cmp.Or(b.Rack, m.Rack), b.Draining, b.Leads, b.Replicas
		m.Version, m.Listeners = b.Version, append(m.Listeners, b.Listeners...)
		// One that lacks our listener cannot be probed, so the cluster's word is taken.
		m.Up = b.Up && slices.ContainsFunc(layout.Brokers, func(other clustermsg.Broker) bool { return len(other.Listeners) > 0 }) && m.Address == ""
		if b.Voter {
			report.Voters = append(report.Voters, b.ID)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(brokers)) {
		report.Brokers = append(report.Brokers, *brokers[id])
	}
	return report
}

// probe marks the brokers that answer at the address that clients are given, and
// returns their answers, with nil for the others.
func probe(ctx context.Context, cl *kgo.Client, brokers []BrokerReport) []*kmsg.ApiVersionsResponse {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var probes sync.WaitGroup
	answers := make([]*kmsg.ApiVersionsResponse, len(brokers))
	for i, b := range brokers {
		if b.Address != "" {
			probes.Go(func() {
				resp, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, cl.Broker(int(b.ID)))
				if brokers[i].Up = err == nil; err == nil {
					answers[i] = resp
				}
			})
		}
	}
	probes.Wait()
	return answers
}

// noteLevels takes the highest level that a broker knows of, since it never goes down.
func (r *ClusterReport) noteLevels(answers []*kmsg.ApiVersionsResponse) {
	level, supported := int16(-1), make([]int16, len(answers))
	for i, resp := range answers {
		if resp == nil {
			continue
		}
		level, supported[i] = max(level, int16(formats.Level1)), int16(formats.Level1) // which names no level
		for _, f := range resp.FinalizedFeatures {
			if f.Name == clustermsg.LevelFeature {
				level = max(level, f.MaxVersionLevel)
			}
		}
		for _, f := range resp.SupportedFeatures {
			if f.Name == clustermsg.LevelFeature {
				supported[i] = f.MaxVersion
			}
		}
	}
	if r.Level = inspect.Known(int32(level)); r.Level == nil || slices.Max(supported) <= level {
		return
	}
	for i, b := range r.Brokers {
		if supported[i] <= level {
			r.LevelAwaits = append(r.LevelAwaits, b.ID)
		}
	}
}

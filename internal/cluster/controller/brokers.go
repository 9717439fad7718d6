package controller

import (
	"net"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// MaxBrokers limits a cluster.
const MaxBrokers = 500

// membership is the cluster-wide state about brokers, beside what each Broker holds.
type membership struct {
	// Quorum is the placement of the controller's own Raft group. Every broker that is not a voter
	// is a learner.
	Quorum Partition `json:"quorum"`
	// Removed are the brokers that were decommissioned. Their ids are never used again.
	Removed []int32 `json:"removed,omitempty"`
	// Changed is the index at which a broker last came, left or changed its Raft address.
	Changed uint64 `json:"changed,omitempty"`
	// Unbalanced is set when the brokers change, until the balancer has finished. Newcomers are the
	// brokers that have joined since it was set, or whose decommission was cancelled.
	Unbalanced bool    `json:"uneven,omitempty"`
	Newcomers  []int32 `json:"newcomers,omitempty"`
	// Recovering lists the lost brokers of a recovery that has not finished. Lossy is set if a
	// partition in that recovery may have lost committed entries.
	Recovering []int32 `json:"recovering,omitempty"`
	Lossy      bool    `json:"lossy,omitempty"`
	// Leap is added to the log index in the versions that others see. A recovery raises it, so that
	// those versions keep rising even if the controller's log has lost entries.
	Leap uint64 `json:"leap,omitempty"`
	// Skipped holds the start of each range of groupLeap group ids that a restored controller
	// passed over.
	Skipped []replication.GroupID `json:"skipped,omitempty"`
}

// Addr returns the HOST:PORT that clients are told.
func (b Broker) Addr() string { return net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))) }

// RackOrNull returns the rack as every Kafka response must have it. A client that finds two
// responses to differ takes the broker for another, and connects again.
func (b Broker) RackOrNull() *string {
	if b.Rack == "" {
		return nil
	}
	return &b.Rack
}

// Quorum returns the placement of the controller itself. Its replicas are the voters.
func (img *Image) Quorum() Partition { return img.membership.Quorum }

// Removed returns the ids of the brokers that were decommissioned.
func (img *Image) Removed() []int32 { return img.membership.Removed }

// Balancing reports whether the balancer still has work to do after a change of brokers.
func (img *Image) Balancing() bool { return img.membership.Unbalanced }

// Staying returns the brokers that are not being drained, ordered by id.
func (img *Image) Staying() []Broker {
	return slices.DeleteFunc(img.Brokers(), func(b Broker) bool { return b.Draining })
}

func (img *Image) draining(id int32) bool { return img.brokers[id].Draining }

// checkRegistration makes sure that an id belongs to only one broker. If a new broker could join
// under the id of a member that is down, both would vote once that member came back.
func (img *Image) checkRegistration(b Broker, joining bool) error {
	old, known := img.brokers[b.ID]
	switch {
	case slices.Contains(img.Removed(), b.ID):
		return kafkaerr.New(kerr.BrokerIDNotRegistered, "broker %d was decommissioned, and its id cannot be used again", b.ID)
	case known && joining && old.Folder != b.Folder:
		return kafkaerr.New(kerr.DuplicateBrokerRegistration, "the cluster already has a broker %d, at %s: join with an id of your own", b.ID, old.Raft)
	case !known && len(img.brokers) >= MaxBrokers:
		return kafkaerr.New(kerr.PolicyViolation, "the cluster has %d brokers, which is the limit", MaxBrokers)
	}
	return nil
}

// register applies a registerBroker to a draft.
func (img *Image) register(b Broker) {
	old, known := img.brokers[b.ID]
	b.FolderSince, b.Draining = img.index, old.Draining
	if known && old.Folder == b.Folder {
		b.FolderSince = old.FolderSince
	}
	img.brokers[b.ID] = b
	if !known || old.Raft != b.Raft {
		img.membership.Changed = img.index
	}
	if !known {
		img.membership.addNewcomer(b.ID)
	} else if old.Host != "" && old.Rack != b.Rack {
		img.membership.Unbalanced = true
	}
}

func (r *membership) addNewcomer(id int32) {
	r.Unbalanced, r.Newcomers = true, append(without(r.Newcomers, []int32{id}), id)
}

// drain applies a drainBroker to a draft.
func (img *Image) drain(id int32, draining bool) {
	b := img.brokers[id]
	b.Draining = draining
	img.brokers[id], img.membership.Unbalanced = b, true
	if !draining {
		img.membership.addNewcomer(id)
	}
}

// remove applies a removeBroker to a draft.
func (img *Image) remove(id int32) {
	delete(img.brokers, id)
	img.membership.Changed = img.index
	img.membership.Removed = append(slices.Clip(img.membership.Removed), id)
}

// Decommission has every replica moved off a broker, which then leaves the
// cluster for good. With Cancel the broker stays after all.
type Decommission struct {
	Broker int32 `json:"broker"`
	Cancel bool  `json:"cancel,omitempty"`
}

func (p *planner) decommission(op *Decommission) ([]change, error) {
	b, known := p.draft.Broker(op.Broker)
	removed := slices.Contains(p.draft.Removed(), op.Broker)
	switch {
	case removed && op.Cancel:
		return nil, kafkaerr.New(kerr.InvalidRequest, "broker %d has already left the cluster", op.Broker)
	case removed:
		return nil, nil
	case !known:
		return nil, kafkaerr.New(kerr.BrokerIDNotRegistered, "broker %d is not in the cluster", op.Broker)
	case op.Cancel && !b.Draining:
		return nil, kafkaerr.New(kerr.InvalidRequest, "broker %d is not being decommissioned", op.Broker)
	case op.Cancel:
	case b.Draining:
		return nil, nil
	default:
		if err := p.checkDrain(b.ID); err != nil {
			return nil, err
		}
	}
	return []change{{Kind: drainBroker, Broker: Broker{ID: b.ID, Draining: !op.Cancel}}}, nil
}

// checkDrain refuses a drain that could never end.
func (p *planner) checkDrain(id int32) error {
	others, replicas := len(p.draft.Staying())-1, 0
	if others == 0 {
		return kafkaerr.New(kerr.InvalidReplicationFactor, "broker %d is the last one", id)
	}
	for _, t := range p.draft.Topics() {
		_, staging := p.draft.Target(t.Name)
		for i, part := range t.Partitions {
			replicas += len(part.TargetReplicas())
			switch {
			case staging:
			case len(part.TargetReplicas()) > others && (!t.Internal || part.Pinned):
				return kafkaerr.New(kerr.InvalidReplicationFactor, "%s-%d has %d replicas, and only %s would stay: add a broker first, or reassign it to fewer",
					t.Name, i, len(part.TargetReplicas()), english.Plural(others, "broker", ""))
			case part.Holds(id) && !p.alive(id) && !majority(part.Replicas, p.alive):
				remedy := "start them"
				if !t.Internal {
					remedy += ", or delete the topic"
				}
				remedy += "; if they are lost, recover the cluster"
				return kafkaerr.New(kerr.NotEnoughReplicas, "%s-%d cannot be copied, since too many of its brokers, %v, are down: %s", t.Name, i, part.Replicas, remedy)
			}
		}
	}
	if replicas > others*MaxReplicasPerBroker {
		return kafkaerr.New(kerr.PolicyViolation, "the %d brokers that would stay cannot hold %d replicas: each holds at most %d", others, replicas, MaxReplicasPerBroker)
	}
	return nil
}

// majority reports whether up holds for more than half of the brokers.
func majority(brokers []int32, up func(int32) bool) bool {
	count := 0
	for _, id := range brokers {
		if up(id) {
			count++
		}
	}
	return count > len(brokers)/2
}

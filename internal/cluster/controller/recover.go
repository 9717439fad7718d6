package controller

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// The lost brokers may have committed commands that no survivor has, and clients may still hold the
// ids that those gave out. So a controller that is recovered without its majority skips more of
// each kind of number than the lost commands can have used.
const (
	groupLeap      = 1 << 32
	producerIDLeap = 1 << 30 // a thousandth of the range of producer ids
	indexLeap      = 1 << 32
	epochLeap      = 1 << 20
)

// Recover removes brokers that are lost for good, and reassigns their partitions to the surviving
// replicas. The balancer then pauses until a Recover with Finish. That is sent once those
// partitions have leaders, and must name all the lost brokers.
type Recover struct {
	Lost []int32 `json:"lost,omitempty"`
	// Lossy records that a partition may have lost committed entries.
	Lossy  bool `json:"lossy,omitempty"`
	Finish bool `json:"finish,omitempty"`
}

func (p *planner) recover(op *Recover) ([]change, error) {
	if err := kafkaerr.RequireLevel(p.draft.FeatureLevel(), formats.Level2, "a recovery"); err != nil {
		return nil, err
	}
	lost := without(op.Lost, p.draft.Removed())
	if at := slices.IndexFunc(lost, p.alive); at >= 0 {
		return nil, kafkaerr.New(kerr.InvalidRequest, "broker %d is running", lost[at])
	}
	switch {
	case len(lost) > 0:
		return []change{{Kind: loseBrokers, Lost: lost}}, nil
	case len(p.draft.Recovering()) == 0:
	case op.Finish:
		// Another recovery has begun meanwhile. Finishing now would clear the marks by which it
		// finds its partitions.
		if others := without(p.draft.Recovering(), op.Lost); len(others) > 0 {
			return nil, kafkaerr.New(kerr.InvalidRequest, "broker %d has been lost since", others[0])
		}
		return []change{{Kind: endRecovery}}, nil
	case op.Lossy && !p.draft.RecoveryIsLossy():
		return []change{{Kind: noteLoss}}, nil
	}
	return nil, nil
}

// EarlierRecoveries counts the recoveries in which p has lost a replica, apart from one that is
// under way.
func (p Partition) EarlierRecoveries() uint64 {
	if p.Recovering {
		return p.TargetAssignment.Epoch/epochLeap - 1
	}
	return p.TargetAssignment.Epoch / epochLeap
}

// ForcedCommand returns the entry that a surviving replica of the controller appends when it is
// forced to lead without a majority. It skips ids ahead and removes the lost brokers in one step,
// before any id can be given out a second time.
func ForcedCommand(lost []int32) []byte {
	return encode(command{Version: leveledVersion, Forced: true, Changes: []change{{Kind: leapNumbers}, {Kind: loseBrokers, Lost: lost}}})
}

// Recovering returns the lost brokers of a recovery that has not finished.
func (img *Image) Recovering() []int32 { return img.membership.Recovering }

// RecoveryIsLossy reports whether that recovery has noted a loss.
func (img *Image) RecoveryIsLossy() bool { return img.membership.Lossy }

// leap applies a leapNumbers to a draft.
func (img *Image) leap() {
	img.nextGroup += groupLeap
	img.nextProducerID += producerIDLeap
	img.membership.Leap += indexLeap
}

// lose applies a loseBrokers to a draft.
func (img *Image) lose(lost []int32) {
	survivors := without(slices.Sorted(maps.Keys(img.brokers)), lost)
	if len(survivors) == 0 { // a recovery never names all the brokers
		return
	}
	// This includes any broker that is unknown here because only the lost brokers had recorded its
	// joining.
	for _, id := range without(lost, img.Removed()) {
		img.remove(id)
	}
	img.membership.Recovering = slices.Concat(without(img.membership.Recovering, lost), lost)
	img.membership.Newcomers, img.membership.Unbalanced = without(img.membership.Newcomers, lost), true
	if len(without(survivors, img.drainingIDs())) == 0 { // all survivors are draining, which could never finish
		for _, id := range survivors {
			img.drain(id, false)
		}
	}

	q := img.Quorum().surviving(lost, survivors[0])
	q.TargetAssignment.Learners, q.Recovering, q.RestoreCount = without(survivors, q.Replicas), false, 0
	img.membership.Quorum = q
	img.changePartitions(func(index int, p Partition) (Partition, bool) {
		if len(without(slices.Concat(p.holders(), p.Target), lost)) == len(p.holders())+len(p.Target) {
			return p, false
		}
		// The fallback depends only on the index, so a staging partition gets the same one as the
		// partition that it feeds.
		return p.surviving(lost, survivors[index%len(survivors)]), true
	})
}

func (img *Image) drainingIDs() []int32 {
	return slices.DeleteFunc(slices.Collect(maps.Keys(img.brokers)), func(id int32) bool { return !img.draining(id) })
}

// surviving returns p reassigned to those of its holders that are not lost, or to fallback if all
// are. Any of them may have the most complete log, so all become replicas, and a move that was
// under way is abandoned.
func (p Partition) surviving(lost []int32, fallback int32) Partition {
	size := max(len(p.TargetReplicas()), p.RestoreCount)
	holders := without(p.holders(), lost)
	leaving := without(holders, p.TargetReplicas())
	if p.Replicas = append(without(without(p.TargetReplicas(), lost), without(p.TargetReplicas(), holders)), leaving...); len(p.Replicas) == 0 {
		p.Replicas = []int32{fallback}
	}
	p.Target, p.AddingReplicas, p.Requested, p.RestoreCount = nil, nil, false, 0
	p.Moved, p.Origin, p.Recovering = true, Origin{}, true
	p.TargetAssignment = TargetAssignment{Epoch: p.TargetAssignment.Epoch + epochLeap, Voters: p.Replicas}
	if len(p.Replicas) > size {
		p.Target = p.Replicas[:size:size]
	} else if len(p.Replicas) < size {
		p.RestoreCount = size
	}
	return p
}

// endRecovery clears the marks of a recovery in a draft.
func (img *Image) endRecovery() {
	img.membership.Recovering, img.membership.Lossy = nil, false
	img.changePartitions(func(_ int, p Partition) (Partition, bool) {
		marked := p.Recovering
		p.Recovering = false
		return p, marked
	})
}

// changePartitions replaces each of a draft's partitions for which alter reports true.
func (img *Image) changePartitions(alter func(index int, p Partition) (Partition, bool)) {
	for _, t := range img.Topics() {
		for i, p := range t.Partitions {
			if next, changed := alter(i, p); changed {
				_ = img.place(placing(t.Name, int32(i), next)) // the partition exists
			}
		}
	}
}

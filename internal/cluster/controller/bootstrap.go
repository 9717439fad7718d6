package controller

import (
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// minVotersToSpareOne is the size from which a Raft group can commit, and so move, without one of its voters.
const minVotersToSpareOne = 3

// Origin records where a partition that has moved began, for the sake of a broker that has been
// away since before it was created.
type Origin struct {
	Voters []int32 `json:"voters"`
	// Stayed are those of Voters that have had to hold the partition ever since.
	Stayed []int32 `json:"stayed"`
}

// BootstrapVoters returns the voters with which p was created, if a broker that finds no trace of p
// in its folder may bootstrap p's Raft group with them, and otherwise nil. It may if it has had the
// same folder, and has had to hold p, ever since p was created. It is then like a voter that has
// been down from the start. Any other broker may have voted or acknowledged entries in a replica
// that is gone.
func (img *Image) BootstrapVoters(broker int32, folder string, p Partition) []int32 {
	b, ok := img.brokers[broker]
	if origin := p.origin(); ok && b.Folder == folder && p.Created >= b.FolderSince && slices.Contains(origin.Stayed, broker) {
		return origin.Voters
	}
	return nil
}

func (p Partition) origin() Origin {
	if p.Moved {
		return p.Origin
	}
	return Origin{Voters: p.Replicas, Stayed: p.Replicas}
}

// originAfterMove returns what to record when p's move ends. That is nothing once a move has needed
// every voter, since all have then taken part.
func (p Partition) originAfterMove(level formats.Level) Origin {
	origin := p.origin()
	origin.Stayed = without(origin.Stayed, p.Removing())
	if level < formats.Level2 || len(origin.Stayed) == 0 || min(len(p.Replicas), len(p.TargetReplicas())) < minVotersToSpareOne {
		return Origin{}
	}
	return origin
}

package replication_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

var (
	moveSeed   = flag.Uint64("moves.seed", 1, "the first seed of TestRandomMoves")
	moveRounds = flag.Uint64("moves.rounds", 1, "how many seeds TestRandomMoves tries")
)

func TestRandomMovesLoseNothingCommitted(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		for seed := *moveSeed; seed < *moveSeed+*moveRounds; seed++ {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, uint64(storage)))
				h := &history{mover: startMover(t, 5, storage, on(1, 2, 3)), random: random}
				h.padding = 2 << 10
				for range 50 {
					h.act()
					h.work(time.Duration(random.IntN(60)) * time.Millisecond)
				}
				h.finish()
			})
		}
	})
}

// history moves a group about under faults.
type history struct {
	*mover
	random       *rand.Rand
	acknowledged []string
	longest      []string // the most that any replica has applied
}

func (h *history) act() {
	ids := h.IDs()
	h.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	victim := ids[0]
	if leader, ok := h.anyLeader(); h.random.IntN(2) == 0 && ok {
		victim = leader
	}
	switch voters, nonVoters := 1+h.random.IntN(4), h.random.IntN(2); h.random.IntN(16) {
	case 0, 1, 2:
		h.place(ids[:voters], ids[voters:voters+nonVoters]...)
	case 3:
		h.place(h.completed.Voters, h.completed.NonVoters...)
	case 4:
		h.crash(victim)
	case 5:
		h.crash(ids...)
		h.revive(ids...)
	case 6:
		h.Isolate(victim)
	case 7:
		h.Cut(victim, ids[1])
	case 8:
		h.uninformed = append(h.uninformed, victim)
	case 9:
		if group := h.groups[victim]; group != nil {
			_ = group.DropHead(1 << 60) // an empty replica has none
		}
	case 10:
		if disk := h.disks[victim]; disk != nil && h.Host(victim) != nil {
			disk.CutAfter(h.random.IntN(30))
		}
	case 11:
		h.wipe(victim)
	default:
		h.mend()
	}
}

func (h *history) mend() {
	h.Heal()
	h.uninformed = nil
	for id, disk := range h.disks {
		if disk.CutAfter(-1); disk.Off() {
			h.crash(id)
		}
	}
	h.revive(h.IDs()...)
}

// wipe loses a folder, once the group is whole and so can afford that.
func (h *history) wipe(id int32) {
	h.mend()
	h.awaitCompletion()
	h.awaitAgreement()
	if len(h.completed.Voters) > 1 {
		h.crash(id)
		h.Wipe(id)
		if h.disks[id] != nil {
			h.disks[id] = faultfs.New(h.t.TempDir(), h.random.Uint64())
		}
		h.revive(id)
	}
}

func (h *history) awaitAgreement() {
	wait.For(h.t, "a write", func() bool { return h.tryWrite(h.t.Context(), h.leader()) })
	h.compareReplicas()
	h.written = h.longest
	h.converge(h.holders...)
}

func (h *history) anyLeader() (int32, bool) {
	at := slices.IndexFunc(h.IDs(), func(id int32) bool { return h.machines[id].serving() != nil })
	return int32(at + 1), at >= 0
}

// work writes to every replica that thinks it leads.
func (h *history) work(d time.Duration) {
	ctx, cancel := context.WithTimeout(h.t.Context(), d)
	defer cancel()
	for tick := time.Tick(2 * time.Millisecond); ctx.Err() == nil; <-tick {
		for _, id := range h.IDs() {
			h.tryWrite(ctx, id)
		}
		h.isComplete()
	}
	h.compareReplicas()
}

func (h *history) tryWrite(ctx context.Context, id int32) bool {
	if h.machines[id].serving() == nil {
		return false
	}
	value, p, err := h.propose(id)
	if err == nil {
		_, err = p.Committed(ctx, 0)
	}
	if err == nil {
		h.acknowledged = append(h.acknowledged, value)
	}
	return err == nil
}

func (h *history) compareReplicas() {
	for id, machine := range h.machines {
		applied := machine.applied()
		if n := min(len(applied), len(h.longest)); !slices.Equal(applied[:n], h.longest[:n]) {
			h.t.Fatalf("host %d has applied %v, after another applied %v", id, applied, h.longest)
		}
		if len(applied) > len(h.longest) {
			h.longest = applied
		}
	}
}

func (h *history) finish() {
	h.mend()
	h.awaitCompletion()
	h.awaitAgreement()
	for _, value := range h.acknowledged {
		if !slices.Contains(h.written, value) {
			h.t.Fatalf("%s was acknowledged, and is lost", value)
		}
	}
	h.t.Logf("%d writes were acknowledged during %d placements", len(h.acknowledged), h.wanted.Epoch)
}

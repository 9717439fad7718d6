package replication

import (
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestChangesKeepAPeersClaimsExact(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	sender, receiver := newClaims(1), newClaims(2)
	var seen uint64
	for round := range 200 {
		changes := []int{1, 3, recentClaims, recentClaims + 1}[random.IntN(4)]
		for range changes {
			sender.publish(GroupID(random.IntN(400)), Leadership{Term: random.Uint64N(3), InSync: []int32{random.Int32()}})
		}
		diskChanged := random.IntN(8) == 0
		if diskChanged {
			sender.publishFull(!sender.isFull(1))
		}
		u, err := decodeClaimsUpdate(1, sender.encodeAfter(seen, true), true)
		if err != nil {
			t.Fatal(err)
		}
		if want := round > 0 && changes <= recentClaims && !diskChanged; u.changesOnly != want || want && len(u.claims) > changes {
			t.Fatalf("round %d: %d changes came as %d claims, changes only: %v", round, changes, len(u.claims), u.changesOnly)
		}
		receiver.update(1, u)
		seen = u.Version
		if !reflect.DeepEqual(receiver.tables[1], sender.tables[1]) || receiver.isFull(1) != sender.isFull(1) {
			t.Fatalf("round %d: the peer's view differs", round)
		}
	}
	restarted := newClaims(1)
	if u, err := decodeClaimsUpdate(1, restarted.encodeAfter(seen, true), true); err != nil || u.changesOnly {
		t.Fatalf("a restarted broker sent %+v, %v", u, err)
	}
}

package shareapi_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// letterModel is a queue with one partition, whose records are known by one-letter keys.
type letterModel struct {
	waiting string
	letters string
	sent    map[int]bool // by offset
}

// redrive sends up to most of the outstanding letters in [first, end), and returns how many.
func (m *letterModel) redrive(first, end, most int) (sent int) {
	for i := first; i < end && sent < most; i++ {
		if !m.sent[i] {
			m.sent[i], m.waiting, sent = true, m.waiting+m.letters[i:i+1], sent+1
		}
	}
	return sent
}

func (m *letterModel) listing() string {
	var states []string
	for i, key := range m.letters {
		state := admin.LetterOutstanding
		if m.sent[i] {
			state = admin.LetterRedriven
		}
		states = append(states, fmt.Sprintf("%c:%s", key, state))
	}
	return strings.Join(states, " ")
}

func TestRedrivesMatchAModelThroughFailovers(t *testing.T) {
	t.Parallel()
	const steps, stepsPerFailover = 40, 15
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	f := newFixture(t, brokertest.Start(t))
	o, m := newOperator(f, f.name+".dead"), letterModel{letters: "xyz", sent: map[int]bool{}}
	o.kill(m.letters)
	redriveSome := func() {
		opts, first, end, most := admin.RedriveOptions{}, 0, len(m.letters), len(m.letters)
		switch random.IntN(5) {
		case 0, 1:
			first = random.IntN(end)
			opts.Letter, end = fmt.Sprint("0:", first), first+1
		case 2, 3:
			most = 1 + random.IntN(2)
			opts.Count = most
		}
		o.redrive(opts, admin.RedriveReport{Sent: m.redrive(first, end, most)})
	}
	for step := 1; step <= steps; step++ {
		switch n := random.IntN(10); {
		case step%stepsPerFailover == 0:
			leader := f.topic().Partitions[0].Leader
			f.must(f.cluster.StopNode(leader))
			redriveSome()
			f.must(f.cluster.StartNode(f.ctx, leader))
			wait.For(t, "the leader to return", func() bool { return f.topic().Partitions[0].Leader == leader })
		case n < 2:
			key := string(rune('a' + step%26))
			f.produce(f.cl, key)
			m.waiting += key
		case n < 4:
			o.expectKeys(m.waiting, kgo.AckReject)
			m.waiting, m.letters = "", m.letters+m.waiting
		case n < 5:
			o.expectKeys(m.waiting, kgo.AckAccept)
			m.waiting = ""
		default:
			redriveSome()
		}
		o.expectCounts(int64(len(m.waiting)), int64(len(m.letters)-len(m.sent)), int64(len(m.sent)))
	}
	o.expectLetters(m.listing())
	o.expectKeys(m.waiting, kgo.AckAccept)
}

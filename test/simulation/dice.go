package simulation

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// dice is a source of random choices that is safe for concurrent use.
type dice struct{ *rand.Rand }

// The streams of one seed. Each has its own, so that one packet more changes no later fault.
const (
	scenarioStream = iota
	faultStream
	clientStream
	networkStream
	diskStream // plus the broker's id
)

type lockedSource struct {
	mu     sync.Mutex
	source rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Uint64()
}

func newDice(seed, stream uint64) dice {
	var key [32]byte
	for i := range 8 {
		key[i], key[8+i] = byte(seed>>(8*i)), byte(stream>>(8*i))
	}
	return dice{rand.New(&lockedSource{source: rand.NewChaCha8(key)})}
}

func (d dice) chance(p float64) bool { return d.Float64() < p }

// between returns a number from low through high.
func (d dice) between(low, high int) int { return low + d.IntN(high-low+1) }

// duration makes each order of magnitude between low and high equally likely.
func (d dice) duration(low, high time.Duration) time.Duration {
	return time.Duration(float64(low) * math.Pow(float64(high)/float64(low), d.Float64()))
}

func pick[T any](d dice, from []T) T { return from[d.IntN(len(from))] }

// sample returns n of the elements, in random order.
func sample[T any](d dice, from []T, n int) []T {
	chosen := make([]T, n)
	for i, at := range d.Perm(len(from))[:n] {
		chosen[i] = from[at]
	}
	return chosen
}

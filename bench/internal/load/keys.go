package load

import (
	"encoding/binary"
	"math/rand/v2"
)

const keySize = 8

// keys gives records their keys, which are the numbers below count. A key's
// partition is its remainder by the partitions, on every system.
type keys struct{ count, partitions int }

// draw returns the partition of a random key.
func (k keys) draw() int { return rand.IntN(k.count) % k.partitions }

// of returns one of the keys of a stream's partition. It looks random, but the audit can find it again.
func (k keys) of(stream int, seq uint64) uint64 {
	partition := stream % k.partitions
	choices := max((k.count-partition+k.partitions-1)/k.partitions, 1)
	return uint64(partition) + rand.NewPCG(uint64(stream), seq).Uint64()%uint64(choices)*uint64(k.partitions)
}

// match reports whether key is what was sent with a stamp.
func (k keys) match(key []byte, s stamp) bool {
	return k.count == 0 || len(key) == keySize && binary.BigEndian.Uint64(key) == k.of(s.stream, s.seq)
}

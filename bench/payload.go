package bench

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"time"
)

// stampBytes open every payload: its sequence number within its partition, and
// when it was due to be sent.
const stampBytes = 16

// noisePeriod is longer than any batch of small records and any codec's window,
// and prime, so that records of any size start all over it.
const noisePeriod = 8_388_617

// payloads makes and checks record values. A partition's values are consecutive
// runs of one block of random bytes, so no batch repeats itself, and making or
// checking one costs a single pass over it.
type payloads struct {
	size  int
	noise []byte
}

func newPayloads(size int) payloads {
	noise := make([]byte, noisePeriod+size)
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], rand.Uint64())
	_, _ = rand.NewChaCha8(seed).Read(noise) // never fails
	return payloads{size: size, noise: noise}
}

func (p payloads) body(partition int32, seq uint64) []byte {
	const partitionStride = 1_000_003
	length := uint64(p.size - stampBytes)
	start := (uint64(partition)*partitionStride + seq%noisePeriod*length) % noisePeriod
	return p.noise[start : start+length]
}

// fill writes a payload into value, which has the payloads' size.
func (p payloads) fill(value []byte, partition int32, seq uint64, due time.Duration) {
	binary.LittleEndian.PutUint64(value, seq)
	binary.LittleEndian.PutUint64(value[8:], uint64(due))
	copy(value[stampBytes:], p.body(partition, seq))
}

// intact reports whether fill could have made value for this partition.
func (p payloads) intact(value []byte, partition int32) bool {
	if len(value) != p.size {
		return false
	}
	seq, _ := stampOf(value)
	return bytes.Equal(value[stampBytes:], p.body(partition, seq))
}

func stampOf(value []byte) (seq uint64, due time.Duration) {
	return binary.LittleEndian.Uint64(value), time.Duration(binary.LittleEndian.Uint64(value[8:]))
}

package load

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"time"
)

// MinSize is the size of the stamp that opens every payload.
const MinSize = 16

// MaxStreams bounds producers times partitions.
const MaxStreams = 1 << 20

// noisePeriod is longer than a default batch, and prime, so that records of any
// size start all over it.
const noisePeriod = 2_097_169

// A stamp identifies a record. A stream is what one producer sends to one partition.
type stamp struct {
	stream   int
	seq      uint64
	due      time.Duration // when it was to be sent, since the run began
	measured bool
}

const seqBits = 44

// payloads makes and checks record values. A stream's values are consecutive
// runs of one block of noise, so no batch repeats itself, and making or checking
// one costs a single pass over it.
type payloads struct {
	size  int
	noise []byte
}

func newPayloads(s Spec) payloads { return payloads{s.Size, Noise(noisePeriod+s.Size, s.Payload)} }

// Noise returns bytes that do not compress, or for the kind "text", words that
// compress to about half.
func Noise(size int, kind string) []byte {
	noise := make([]byte, size)
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], rand.Uint64())
	_, _ = rand.NewChaCha8(seed).Read(noise) // never fails
	if kind != "text" {
		return noise
	}
	words := make([][]byte, 512)
	for i := range words {
		for range 3 + i%8 {
			words[i] = append(words[i], byte('a'+rand.IntN(26)))
		}
		words[i] = append(words[i], ' ')
	}
	for at := 0; at < size; {
		at += copy(noise[at:], words[rand.IntN(len(words))])
	}
	return noise
}

func (p *payloads) body(stream int, seq uint64) []byte {
	const streamStride = 1_000_003
	length := uint64(p.size - MinSize)
	start := (uint64(stream)*streamStride + seq%noisePeriod*length) % noisePeriod
	return p.noise[start : start+length]
}

// fill writes a payload into value, which has the payloads' size.
func (p *payloads) fill(value []byte, s stamp) {
	when := uint64(s.due) << 1
	if s.measured {
		when |= 1
	}
	binary.LittleEndian.PutUint64(value, uint64(s.stream)<<seqBits|s.seq)
	binary.LittleEndian.PutUint64(value[8:], when)
	copy(value[MinSize:], p.body(s.stream, s.seq))
}

// check returns a value's stamp, and whether fill could have made the value.
func (p *payloads) check(value []byte) (s stamp, intact bool) {
	if len(value) != p.size {
		return s, false
	}
	id, when := binary.LittleEndian.Uint64(value), binary.LittleEndian.Uint64(value[8:])
	s = stamp{int(id >> seqBits), id & (1<<seqBits - 1), time.Duration(when >> 1), when&1 == 1}
	return s, bytes.Equal(value[MinSize:], p.body(s.stream, s.seq))
}

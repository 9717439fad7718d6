package kafka

import (
	"encoding/binary"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request is a produce request, framed here because kmsg would copy its batches.
type request struct {
	partitions []int32
	batches    []*batch

	turn    int // where among a link's partitions the last request stopped
	serial  int32
	framing []byte
	pieces  net.Buffers
}

func (r *request) write(l *link, topic string, acks int16) error {
	const partitionFrame = 8
	r.serial++
	out := kbin.AppendInt32(r.framing[:0], 0) // the size, set below
	out = kbin.AppendInt16(out, kmsg.Produce.Int16())
	out = kbin.AppendInt16(out, produceVersion)
	out = kbin.AppendInt32(out, r.serial)
	out = kbin.AppendString(out, clientID)
	out = kbin.AppendNullableString(out, nil) // no transaction
	out = kbin.AppendInt16(out, acks)
	out = kbin.AppendInt32(out, int32(brokerTimeout.Milliseconds()))
	out = kbin.AppendString(kbin.AppendArrayLen(out, 1), topic)
	out = kbin.AppendArrayLen(out, len(r.batches))
	head, size := len(out), 0
	for i, b := range r.batches {
		out = kbin.AppendInt32(kbin.AppendInt32(out, r.partitions[i]), int32(len(b.bytes)))
		size += len(b.bytes)
	}
	binary.BigEndian.PutUint32(out, uint32(len(out)-4+size))

	r.framing, r.pieces = out, append(r.pieces[:0], out[:head])
	for i, b := range r.batches {
		r.pieces = append(r.pieces, out[head+i*partitionFrame:][:partitionFrame], b.bytes)
	}
	pieces := r.pieces // WriteTo consumes its slice
	_, err := pieces.WriteTo(l.Conn)
	return err
}

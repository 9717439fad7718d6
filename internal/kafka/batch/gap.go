package batch

import "encoding/binary"

// Gap returns a batch that takes count offsets and holds nothing for consumers. Its
// one record, at the last offset, is a commit marker of no producer, so that every
// client moves its position past the gap.
func Gap(count int32, now int64) Batch {
	header := make(Batch, HeaderBytes)
	header.putHeader(Producer{ID: -1, Epoch: -1, Sequence: -1}, count, now)
	header.setFlags(controlBit)

	record := binary.AppendVarint([]byte{0, 0}, int64(count-1)) // after no attributes and no time delta
	record = appendField(appendField(record, []byte{0, 0, 0, controlCommit}), make([]byte, 6))
	b, _ := assemble(header, Compression{}, appendField(nil, append(record, 0)), 1, now) // only compression can fail
	return b
}

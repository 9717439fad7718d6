package client

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// EachCommitted visits the records of a fetched partition from one offset and below another,
// until visit returns false. It returns the first offset not dealt with. Unlike kgo, it expands
// one batch at a time, within the process's budget for that. visit is bound as in batch.Batch.Each.
func EachCommitted(got *kmsg.FetchResponseTopicPartition, from, below int64, visit func(batch.Record) bool) (next int64, err error) {
	const lengthAt, lengthEnd = 8, 12
	aborted := got.AbortedTransactions
	next, going := from, true
	for rest := got.RecordBatches; going && next < below && len(rest) >= batch.HeaderBytes; {
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > len(rest) { // a response may end in part of a batch
			break
		}
		b, err := batch.Parse(rest[:size])
		if err != nil {
			return next, err
		}
		rest = rest[size:]
		covers := func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return a.ProducerID == b.Producer().ID && a.FirstOffset <= b.LastOffset()
		}
		if b.IsControl() {
			aborted = slices.DeleteFunc(aborted, covers)
		} else if !b.IsTransactional() || !slices.ContainsFunc(aborted, covers) {
			err = b.Each(func(r batch.Record) bool {
				if r.Offset >= next && r.Offset < below {
					next, going = r.Offset+1, visit(r)
				}
				return going && r.Offset < below
			})
		}
		if err != nil {
			return next, err
		}
		if going {
			next = min(max(next, b.LastOffset()+1), below)
		}
	}
	return next, nil
}

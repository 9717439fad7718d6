package batch

// privateEpoch marks a private batch. Such a batch also has the control bit, which no client may set.
const privateEpoch = -3

// SetPrivate reserves b for one reader inside the broker, whose id must be negative, since it takes
// the place of the producer id. The records stay as they are, but their ids and expiry no longer
// count. No client may be sent such a batch.
func (b Batch) SetPrivate(reader int64) {
	b.setFlags(b.flags() | controlBit)
	b[attributesAt] &^= jobsBit
	b.SetProducer(Producer{ID: reader, Epoch: privateEpoch, Sequence: -1})
}

// IsPrivate reports whether SetPrivate was called. If so, the reader is Producer().ID.
func (b Batch) IsPrivate() bool { return b.IsControl() && b.Producer().Epoch == privateEpoch }

// SetPublic turns a private batch into an ordinary one without a producer, in place.
func (b Batch) SetPublic() {
	b.setFlags(b.flags() &^ controlBit)
	b.SetProducer(Producer{ID: -1, Epoch: -1, Sequence: -1})
}

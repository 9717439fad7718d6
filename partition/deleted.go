package partition

// ReadDeleted is Read for the batches from an offset up to the log start offset, as far as their
// segments are still on this replica's disk. Of the offsets it sets only Start, to the
// first one that is. RetainUnless can keep such segments. It never reads the object store.
func (p *Partition) ReadDeleted(offset int64, maxBytes int, into *Records) error {
	into.Release()
	start, _ := p.bounds()
	lg := p.group.Log()
	if lg == nil {
		return p.notLeader()
	}
	if err := p.fillFromLog(ReadRequest{Offset: offset, MaxBytes: maxBytes, AtLeastOne: true, Copy: true, Private: true}, start, into); err != nil {
		into.Release()
		return p.readError(err)
	}
	// The log skips ahead in silence over segments that are gone.
	into.Start = lg.Bounds().FirstOffset
	return nil
}

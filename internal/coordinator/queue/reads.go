package queue

import (
	"context"
	"errors"

	"github.com/raftwood/raftwood/partition"
)

// errLoading is for records that are on their way from the object store. The partition wakes its
// watchers when they have come.
var errLoading = errors.New("the records are being read from the object store")

// readNow reads without waiting for the object store, so the caller may hold a lock. A read that
// succeeds without batches then still means that there are none.
func readNow(p *partition.Partition, r partition.ReadRequest, into *partition.Records) error {
	r.NoWait = true
	err := p.Read(r, into)
	if err == nil && into.Loading != nil {
		return errLoading
	}
	return err
}

// awaitLoads calls try, which reads into read, until it needs no more from the object store or ctx ends.
func awaitLoads(ctx context.Context, read *partition.Records, try func() error) error {
	for {
		if err := try(); !errors.Is(err, errLoading) {
			return err
		}
		select {
		case <-read.Loading:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

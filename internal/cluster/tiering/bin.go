package tiering

import (
	"context"
	"slices"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/partition/remote"
)

// binKeys is how many objects are deleted together, which is what S3 takes in one request.
const binKeys = 1000

// bin collects garbage. It is the only way in which a broker deletes an object of a partition.
type bin struct {
	sweeper *sweeper
	keys    []string
	bytes   int64
}

func (s *sweeper) newBin() *bin { return &bin{sweeper: s} }

// owns reports whether no other copy of the cluster refers to an object, as of this round's claim.
func (s *sweeper) owns(key remote.Key) bool {
	return key.Name.Owner == s.owners.Held.Owner || slices.Contains(s.owners.Reclaimed, key.Name.Owner)
}

func (b *bin) add(ctx context.Context, object objects.Object) error {
	if b.keys, b.bytes = append(b.keys, object.Key), b.bytes+object.Bytes; len(b.keys) < binKeys {
		return nil
	}
	return b.empty(ctx)
}

// empty deletes what b holds, provided that the store is still the cluster's and the owner still its alone.
func (b *bin) empty(ctx context.Context) error {
	if len(b.keys) == 0 {
		return nil
	}
	s := b.sweeper
	claim := s.claim()
	if claim.Shared || claim.Held.Owner != s.owners.Held.Owner {
		return errClaimMoved
	}
	found, err := s.look(ctx, claim)
	switch {
	case err != nil:
		return err
	case !found.held:
		return s.otherStore(claim.Held)
	case found.foreign:
		return errClaimMoved // the next check takes a new owner
	}
	if err := s.confirm(ctx, claim); err != nil {
		return err
	}
	if err := s.delete(ctx, b.keys...); err != nil {
		return err
	}
	s.removedObjects.Add(int64(len(b.keys)))
	s.removedBytes.Add(b.bytes)
	b.keys, b.bytes = nil, 0
	return nil
}

package zeromq

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

func commit(_ context.Context, s session, args [][]byte) (answer, error) {
	a := arguments{usage: "commit, GROUP, TOPIC, PARTITION, OFFSET", rest: args}
	group, at := a.group(), a.place()
	var offsets kadm.Offsets
	offsets.AddOffset(at.topic, at.partition, a.number("offset", a.text("offset"), 0, math.MaxInt64), -1)
	return func(ctx context.Context) ([][]byte, error) {
		err := retry(ctx, func(ctx context.Context) error {
			results, err := s.g.cluster.CommitOffsets(ctx, group, offsets)
			return errors.Join(err, results.Error())
		})
		if errors.Is(err, kerr.UnknownMemberID) {
			err = errors.New("the group has live members, and only they may commit")
		}
		if err != nil {
			return nil, fmt.Errorf("commit %v for group %q: %w", at, group, err)
		}
		return nil, nil
	}, a.end()
}

// committed answers "oldest" if nothing is, so that its reply always suits fetch.
func committed(_ context.Context, s session, args [][]byte) (answer, error) {
	a := arguments{usage: "committed, GROUP, TOPIC, PARTITION", rest: args}
	group, at := a.group(), a.place()
	return func(ctx context.Context) ([][]byte, error) {
		var stored kadm.OffsetResponse
		var found bool
		err := retry(ctx, func(ctx context.Context) error {
			offsets, err := s.g.cluster.FetchOffsets(ctx, group)
			stored, found = offsets.Lookup(at.topic, at.partition)
			return errors.Join(err, stored.Err)
		})
		switch {
		case err != nil && !errors.Is(err, kerr.GroupIDNotFound):
			return nil, fmt.Errorf("offset of group %q in %v: %w", group, at, err)
		case !found || stored.At < 0:
			return texts("oldest"), nil
		}
		return texts(stored.At), nil
	}, a.end()
}

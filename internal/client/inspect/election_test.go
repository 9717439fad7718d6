package inspect

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestOnlyAnElectionIsWaitedOutAndNotForEver(t *testing.T) {
	for name, c := range map[string]struct {
		failure, want error
		lasts         time.Duration
	}{
		"an election":   {kerr.LeaderNotAvailable, nil, time.Second},
		"a handover":    {kerr.NotLeaderForPartition, nil, time.Second},
		"an outage":     {kerr.LeaderNotAvailable, kerr.LeaderNotAvailable, 2 * electionTimeout},
		"another cause": {kerr.UnknownTopicOrPartition, kerr.UnknownTopicOrPartition, time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			err := ThroughElection(t.Context(), func() error {
				if time.Since(began) < c.lasts {
					return Refusal("partition 0", c.failure, "")
				}
				return nil
			})
			if !errors.Is(err, c.want) {
				t.Errorf("%s gave %v, not %v", name, err, c.want)
			}
		})
	}
}

package replication

import (
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
)

func TestAHigherCopyRateReachesACopyThatIsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, began := rate.NewLimiter(1, snapshotChunkBytes), time.Now()
		time.AfterFunc(time.Minute, func() { limiter.SetLimit(snapshotChunkBytes) })
		err := pace(t.Context(), limiter, 3*snapshotChunkBytes)
		if took := time.Since(began); err != nil || took < time.Minute || took > time.Minute+5*time.Second {
			t.Errorf("the copy took %v: %v", took, err)
		}
	})
}

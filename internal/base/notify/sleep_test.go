package notify

import (
	"context"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsAtTheFirstOfTimeWakeAndContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, wake := time.Now(), make(chan struct{}, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		check := func(live, wantLive bool, want time.Duration) {
			t.Helper()
			if live != wantLive || time.Since(began) != want {
				t.Errorf("returned %t at %v, want %t at %v", live, time.Since(began), wantLive, want)
			}
		}
		check(Sleep(ctx, time.Second, wake), true, time.Second)
		Poke(wake)
		check(Sleep(ctx, time.Hour, wake), true, time.Second)
		check(Sleep(ctx, time.Hour, nil), false, 3*time.Second)
	})
}

func TestBackoffDoublesUpToItsMaximum(t *testing.T) {
	b := Backoff{Min: 10, Max: 75}
	for failures, want := range map[int]time.Duration{0: 10, 1: 10, 2: 20, 3: 40, 4: 75, 64: 75, math.MaxInt: 75} {
		if got := b.Delay(failures); got != want {
			t.Errorf("after %d failures: %d, want %d", failures, got, want)
		}
	}
}

func TestUntilTriesAgainWhileTheContextLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := Backoff{Min: time.Second, Max: 3 * time.Second}, time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var tries []float64
		done := b.Until(ctx, func() bool {
			tries = append(tries, time.Since(began).Seconds())
			return len(tries) == 5
		})
		if want := []float64{0, 1, 3, 6, 9}; !done || !slices.Equal(tries, want) {
			t.Errorf("returned %t after tries at %v s, want %v", done, tries, want)
		}
		if b.Until(ctx, func() bool { return false }) || time.Since(began) != time.Minute {
			t.Errorf("did not give up with its context, but at %v", time.Since(began))
		}
	})
}

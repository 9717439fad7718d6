package iolock

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheClockAdvancesWhileGoroutinesWaitForAMutex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu Mutex
		var holders sync.WaitGroup
		began := time.Now()
		for range 10 {
			holders.Go(func() {
				mu.Lock()
				defer mu.Unlock()
				time.Sleep(time.Second)
			})
		}
		if synctest.Wait(); mu.TryLock() {
			t.Error("TryLock took a lock that was held")
		}
		if holders.Wait(); time.Since(began) != 10*time.Second {
			t.Errorf("ten holders of a second each took %v", time.Since(began))
		}
		if !mu.TryLock() {
			t.Error("TryLock did not take a free lock")
		}
	})
}

func TestReadersShareAndAWaitingWriterKeepsNewOnesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu RWMutex
		var holders sync.WaitGroup
		const arrivals = "rrwwrr"
		began, entered := time.Now(), make([]int, len(arrivals))
		for i, kind := range arrivals {
			lock, unlock := mu.RLock, mu.RUnlock
			if kind == 'w' {
				lock, unlock = mu.Lock, mu.Unlock
			}
			holders.Go(func() {
				lock()
				defer unlock()
				entered[i] = int(time.Since(began) / time.Second)
				time.Sleep(time.Second)
			})
			synctest.Wait()
		}
		if mu.TryRLock() {
			t.Error("TryRLock overtook a writer")
		}
		holders.Wait()
		if want := []int{0, 0, 1, 2, 3, 3}; !slices.Equal(entered, want) {
			t.Errorf("%s entered at seconds %v, want %v", arrivals, entered, want)
		}
		if !mu.TryRLock() || mu.TryLock() {
			t.Error("a free lock must admit a reader, and then no writer")
		}
	})
}

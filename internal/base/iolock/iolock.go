// Package iolock has the locks that may be held while their holder waits for a disk, a
// peer or another goroutine. A sync.Mutex must never be held for that long.
//
// They differ from those of package sync in how they wait. testing/synctest counts a
// goroutine that waits for a sync.Mutex as running, so a simulation's clock would stand
// still and the holder's I/O would never end. It counts a wait for a semaphore as idle.
package iolock

import (
	"context"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// RWMutex is a readers-writer lock whose zero value is unlocked. Goroutines get it in the
// order in which they asked, so a writer that waits keeps new readers out.
type RWMutex struct {
	once sync.Once
	sem  *semaphore.Weighted
}

// A reader takes one unit of the semaphore, and a writer all of it.
const reader, writer = 1, math.MaxInt64

func (l *RWMutex) units() *semaphore.Weighted {
	l.once.Do(func() { l.sem = semaphore.NewWeighted(writer) })
	return l.sem
}

// Lock takes the lock for writing.
func (l *RWMutex) Lock() { _ = l.units().Acquire(context.Background(), writer) } // only the context could fail it

// TryLock is Lock if that would not wait, and reports whether it took the lock.
func (l *RWMutex) TryLock() bool { return l.units().TryAcquire(writer) }

// Unlock undoes Lock.
func (l *RWMutex) Unlock() { l.units().Release(writer) }

// RLock takes the lock for reading.
func (l *RWMutex) RLock() { _ = l.units().Acquire(context.Background(), reader) } // as in Lock

// TryRLock is RLock if that would not wait, and reports whether it took the lock.
func (l *RWMutex) TryRLock() bool { return l.units().TryAcquire(reader) }

// RUnlock undoes RLock.
func (l *RWMutex) RUnlock() { l.units().Release(reader) }

// Mutex is a lock whose zero value is unlocked.
type Mutex struct{ rw RWMutex }

// Lock takes the lock.
func (m *Mutex) Lock() { m.rw.Lock() }

// TryLock is Lock if that would not wait, and reports whether it took the lock.
func (m *Mutex) TryLock() bool { return m.rw.TryLock() }

// Unlock undoes Lock.
func (m *Mutex) Unlock() { m.rw.Unlock() }

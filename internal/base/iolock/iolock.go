// Package iolock has the locks that may be held while their holder waits for a disk, a
// peer or another goroutine. A sync.Mutex must never be held for that long.
//
// They differ from those of package sync only in how they wait. testing/synctest counts a
// goroutine that waits for a sync.Mutex as running, so a simulation's clock would stand
// still and the holder's I/O would never end. It counts a wait for a sync.Cond as idle.
package iolock

import "sync"

// RWMutex is a readers-writer lock whose zero value is unlocked. As with sync.RWMutex, a
// writer that waits keeps new readers out, and the readers that wait go before the next writer.
type RWMutex struct {
	mu      sync.Mutex
	writing bool
	readers int
	// An unlock hands the lock over, so whoever wakes holds it already.
	waitingReaders, waitingWriters queue
}

// queue counts the goroutines that wait on a condition.
type queue struct {
	length int
	turn   sync.Cond
}

func (q *queue) wait(mu *sync.Mutex) {
	if q.turn.L == nil {
		q.turn.L = mu
	}
	q.length++
	q.turn.Wait()
}

// Lock takes the lock for writing.
func (l *RWMutex) Lock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing || l.readers > 0 {
		l.waitingWriters.wait(&l.mu)
	} else {
		l.writing = true
	}
}

// TryLock is Lock if that would not wait, and reports whether it took the lock.
func (l *RWMutex) TryLock() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing || l.readers > 0 {
		return false
	}
	l.writing = true
	return true
}

// Unlock undoes Lock.
func (l *RWMutex) Unlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.writing {
		panic("iolock: Unlock without Lock")
	}
	l.writing = false
	l.readers, l.waitingReaders.length = l.waitingReaders.length, 0
	l.waitingReaders.turn.Broadcast()
	l.admitWriter()
}

// RLock takes the lock for reading.
func (l *RWMutex) RLock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing || l.waitingWriters.length > 0 {
		l.waitingReaders.wait(&l.mu)
	} else {
		l.readers++
	}
}

// TryRLock is RLock if that would not wait, and reports whether it took the lock.
func (l *RWMutex) TryRLock() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing || l.waitingWriters.length > 0 {
		return false
	}
	l.readers++
	return true
}

// RUnlock undoes RLock.
func (l *RWMutex) RUnlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.readers == 0 {
		panic("iolock: RUnlock without RLock")
	}
	l.readers--
	l.admitWriter()
}

func (l *RWMutex) admitWriter() {
	if l.readers == 0 && l.waitingWriters.length > 0 {
		l.writing = true
		l.waitingWriters.length--
		l.waitingWriters.turn.Signal()
	}
}

// Mutex is a lock whose zero value is unlocked.
type Mutex struct{ rw RWMutex }

// Lock takes the lock.
func (m *Mutex) Lock() { m.rw.Lock() }

// TryLock is Lock if that would not wait, and reports whether it took the lock.
func (m *Mutex) TryLock() bool { return m.rw.TryLock() }

// Unlock undoes Lock.
func (m *Mutex) Unlock() { m.rw.Unlock() }

package replication

import "time"

// Timeout returns how long to wait for work that takes up to base on a quick network, and
// needs a number of round trips between brokers. It follows the slowest live peer.
func (h *Host) Timeout(base time.Duration, roundTrips int) time.Duration {
	return base + time.Duration(roundTrips)*h.mesh.LongestRoundTrip()
}

// controlTimeout bounds a call on the control lane. The callee may sync a vote, and make a
// call of its own.
func (h *Host) controlTimeout() time.Duration { return h.Timeout(controlTimeout, 3) }

// turnTime is how long a replica defers to each one that comes before it.
func (h *Host) rankDelay() time.Duration { return h.Timeout(500*time.Millisecond, 3) }

// handoverTimeout bounds how long a handover can keep a group from taking
// writes. After it, the leader serves again.
func (h *Host) transferTimeout() time.Duration { return h.Timeout(2*time.Second, 10) }

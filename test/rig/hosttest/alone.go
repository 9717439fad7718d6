package hosttest

import (
	"runtime"
	"testing"
)

// AloneOnVirtualTime is OnVirtualTime for a test that fires many timers, and is not parallel. Under
// the race detector it runs on one processor. Go 1.26 gives all the timers of a synctest bubble one
// race context, and the detector can crash if two threads use that at once.
func AloneOnVirtualTime(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if raceDetector {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	OnVirtualTime(t, test)
}

// Package wait lets tests wait on a condition instead of sleeping.
package wait

import (
	"testing"
	"time"
)

// waitTimeout is generous, since it only decides how soon a broken test fails.
const waitTimeout = 45 * time.Second

// For polls done until it holds, and fails the test if it never does.
func For(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Package cputime lets benchmarks measure work, which other load on the machine
// changes less than it does elapsed time.
package cputime

import (
	"syscall"
	"time"
)

// Used returns the user and system time of this process so far.
func Used() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err) // only bad arguments make it fail
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:build faults

package faults

// rig runs brokers. Its methods are called from the test's goroutine.
type rig interface {
	// launch starts a stopped broker, and does not wait for it to serve.
	launch(id int32)
	// serving reports whether a launched broker has begun to serve. It gives an
	// error if the broker has ended by itself.
	serving(id int32) (bool, error)
	// kill ends a broker at once. What it has written stays in the page cache.
	kill(id int32)
	// stop ends a serving broker in good order.
	stop(id int32)
	dir(id int32) string
	// output is a broker's log, over all its runs.
	output(id int32) string
}

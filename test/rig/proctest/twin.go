package proctest

import (
	"slices"
	"syscall"
)

// Twin is a second process with a broker's id.
type Twin struct {
	run    *process
	output transcript
}

// LaunchTwin runs a broker's command once more, with flags as AddFlags takes them. The
// twin may end by itself, and is otherwise killed when the test ends.
func (c *Cluster) LaunchTwin(id int32, flags ...string) *Twin {
	c.t.Helper()
	nd, twin := c.nodes[id-1], &Twin{}
	var err error
	if twin.run, err = spawn(nd.binary, withFlags(slices.Clone(nd.args), flags), &twin.output); err != nil {
		c.t.Fatalf("start a twin of broker %d: %v", id, err)
	}
	c.t.Cleanup(func() {
		_, _ = twin.run.stop(syscall.SIGKILL) // it has mostly ended
		if c.t.Failed() {
			c.t.Logf("output of a twin of broker %d:\n%s", id, twin.output.excerpt())
		}
	})
	return twin
}

// Exited reports whether the twin has ended.
func (t *Twin) Exited() bool { return t.run.ended() }

// Failed reports whether the twin has exited with a status other than 0.
func (t *Twin) Failed() bool { return t.run.ended() && t.run.cmd.ProcessState.ExitCode() > 0 }

// Output is all that the twin has printed.
func (t *Twin) Output() string { return t.output.String() }

//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/proctest"
)

// A daemon is a JVM that runs with a file of properties until it is stopped, or the test ends.
type daemon struct {
	t     *testing.T
	main  string
	cmd   *exec.Cmd
	ended chan struct{}
}

// routine matches the lines of a JVM's log that would bury the cause of a failure.
var routine = regexp.MustCompile(`(?m)^(\tat .*|.* WARN org\.apache\.kafka\.clients\.NetworkClient .*|.* Could not alter configuration of topic .*)\n`)

// startDaemon shows the end of the JVM's output only if the test fails.
func startDaemon(t *testing.T, main, properties string) *daemon {
	dir := t.TempDir()
	file := filepath.Join(dir, "daemon.properties")
	must(t, os.WriteFile(file, []byte(properties), 0o644))
	output, err := os.Create(filepath.Join(dir, "output"))
	must(t, err)
	defer output.Close()

	d := &daemon{t: t, main: main, cmd: java(t.Context(), t, main, file), ended: make(chan struct{})}
	d.cmd.Stdout, d.cmd.Stderr = output, output
	must(t, d.cmd.Start())
	go func() {
		_ = d.cmd.Wait() // it has logged why
		close(d.ended)
	}()
	t.Cleanup(func() {
		<-d.ended // the context has killed it
		if text, _ := os.ReadFile(output.Name()); t.Failed() {
			text = routine.ReplaceAll(text, nil)
			t.Logf("output of %s:\n%s", main, text[max(0, len(text)-16<<10):])
		}
	})
	return d
}

func (d *daemon) mustRun() {
	d.t.Helper()
	select {
	case <-d.ended:
		d.t.Fatalf("%s ended by itself", d.main)
	default:
	}
}

// stop lets the JVM run its shutdown hooks.
func (d *daemon) stop() {
	d.t.Helper()
	must(d.t, d.cmd.Process.Signal(syscall.SIGTERM))
	select {
	case <-d.ended:
	case <-time.After(waitTimeout):
		d.t.Fatalf("%s did not stop", d.main)
	}
}

// launchKafka runs a cluster of one Kafka broker, with further settings, and does not wait for it to serve.
func launchKafka(t *testing.T, settings string) (addr string, broker *daemon) {
	addr = proctest.ReserveAddr(t)
	return addr, startDaemon(t, "KafkaBroker", fmt.Sprintf(`
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%s,CONTROLLER://%s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%s
log.cleaner.dedupe.buffer.size=2097152
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
%s`, addr, proctest.ReserveAddr(t), t.TempDir(), settings))
}

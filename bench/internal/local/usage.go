package local

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/bench/internal/load"
)

const sampleInterval = 100 * time.Millisecond

// Watch measures what the nodes, this process and the rest of the machine use
// until the returned function is called. Without /proc it knows only this process.
func (c *Cluster) Watch() func() load.Usage {
	began, client, machine := time.Now(), ownCPU(), machineCPU()
	var usage load.Usage
	seen := map[int]float64{} // CPU by process; a killed one counts until its last sample
	sample := func() {
		var memory int64
		for _, p := range c.running() {
			pid := p.cmd.Process.Pid
			cpu := processCPU(pid)
			if before, ok := seen[pid]; ok {
				usage.BrokerCPU += max(cpu-before, 0)
			}
			seen[pid] = cpu
			memory += anonymousMemory(pid)
		}
		usage.BrokerMemory = max(usage.BrokerMemory, memory)
	}
	syncs := c.watchSyncs()
	sample()
	stop := make(chan struct{})
	go func() {
		for ticks := time.Tick(sampleInterval); ; sample() {
			select {
			case <-ticks:
			case stop <- struct{}{}:
				return
			}
		}
	}()
	return func() load.Usage {
		<-stop
		sample()
		usage.BrokerSyncs = syncs()
		usage.Seconds, usage.ClientCPU = time.Since(began).Seconds(), ownCPU()-client
		usage.OtherCPU = max(machineCPU()-machine-usage.BrokerCPU-usage.ClientCPU, 0)
		return usage
	}
}

// watchSyncs counts the syncs of each node that has a throttle, until the returned function is called.
func (c *Cluster) watchSyncs() func() []int64 {
	slowed := slices.DeleteFunc(c.running(), func(p *process) bool { return p.throttle == nil })
	count := func() (counts []int64) {
		for _, p := range slowed {
			counts = append(counts, p.throttle.Count(p.cmd.Process.Pid))
		}
		return counts
	}
	before := count()
	return func() []int64 {
		counts := count()
		for i := range counts {
			counts[i] -= before[i]
		}
		return counts
	}
}

// endedNodesCPU is the nanoseconds that nodes used in their whole lives, which
// the kernel adds to this process's account of its children when they end.
var endedNodesCPU atomic.Int64

// ownCPU includes the children that have ended, such as a client that is another
// program, but no nodes.
func ownCPU() (seconds float64) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var used syscall.Rusage
		if syscall.Getrusage(who, &used) == nil {
			seconds += time.Duration(used.Utime.Nano() + used.Stime.Nano()).Seconds()
		}
	}
	return seconds - time.Duration(endedNodesCPU.Load()).Seconds()
}

const ticksPerSecond = 100 // USER_HZ

func processCPU(pid int) float64 {
	const utime, stime = 11, 12
	return sumAfter(fmt.Sprintf("/proc/%d/stat", pid), ") ", utime, stime) / ticksPerSecond
}

func machineCPU() float64 {
	const user, nice, system, irq, softirq, steal = 0, 1, 2, 5, 6, 7
	return sumAfter("/proc/stat", "cpu ", user, nice, system, irq, softirq, steal) / ticksPerSecond
}

func anonymousMemory(pid int) int64 {
	return int64(sumAfter(fmt.Sprintf("/proc/%d/status", pid), "RssAnon:", 0)) << 10
}

// after returns what follows the last label in a file, or nothing.
func after(path, label string) string {
	text, _ := os.ReadFile(path)
	if at := strings.LastIndex(string(text), label); at >= 0 {
		return string(text[at+len(label):])
	}
	return ""
}

// sumAfter adds up some of the fields that follow a label.
func sumAfter(path, label string, columns ...int) (sum float64) {
	fields := strings.Fields(after(path, label))
	for _, column := range columns {
		if column < len(fields) {
			n, _ := strconv.ParseFloat(fields[column], 64)
			sum += n
		}
	}
	return sum
}

// Package capacity reads what the system allows this process, and divides it among
// the parts of a broker. Each part waits or refuses at its share, so that none runs
// into the limit itself.
package capacity

import (
	"math"
	"os"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"
)

// Unlimited stands for a limit that is not set.
const Unlimited = math.MaxInt64

// runtimeAddresses is what the Go runtime and the program reserve before any work.
const runtimeAddresses = 1536 << 20

// Limits are those of one process.
type Limits struct {
	Descriptors int64
	// AddressSpace and Memory are in bytes.
	AddressSpace, Memory int64
}

// Process returns this process's limits, as they were at the first call. Memory is the
// least of its cgroups' limits, GOMEMLIMIT, the machine's memory, and half of RLIMIT_DATA,
// which also counts the threads' stacks and what Go has given back.
var Process = sync.OnceValue(func() Limits {
	return Limits{
		Descriptors:  rlimit(unix.RLIMIT_NOFILE),
		AddressSpace: rlimit(unix.RLIMIT_AS),
		Memory:       min(cgroupMemory(os.DirFS("/")), rlimit(unix.RLIMIT_DATA)/2, debug.SetMemoryLimit(-1), machineMemory()),
	}
})

func rlimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return Unlimited
	}
	return int64(min(limit.Cur, Unlimited))
}

// Files is how many data files may be open at once.
func (l Limits) Files() int64 { return max(l.Descriptors/2, 16) }

// Clients is how many clients may be connected. An eighth of the descriptors is left
// for peers and the HTTP port.
func (l Limits) Clients() int64 { return l.Descriptors / 8 * 3 }

// Mappings is how many bytes of files may stay mapped.
func (l Limits) Mappings() int64 {
	if l.AddressSpace == Unlimited {
		return Unlimited
	}
	return l.spareAddresses() / 4
}

// Heap is the size under which the garbage collector is to keep the process.
func (l Limits) Heap() int64 { return l.memory() / 8 * 5 }

// Buffers is the size for one kind of buffers, which is most where memory is plenty.
func (l Limits) Buffers(most int64) int64 { return min(most, max(l.memory()/16, 1<<20)) }

func (l Limits) memory() int64 { return min(l.Memory, l.spareAddresses()/2) }

func (l Limits) spareAddresses() int64 { return max(l.AddressSpace-runtimeAddresses, 256<<20) }

package simulation

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"testing"
	"testing/synctest"
	"time"
)

func TestMain(m *testing.M) {
	// On one thread a history costs least, and more of its order follows from its seed.
	runtime.GOMAXPROCS(1)
	// A small heap would be collected many times in each history.
	defer runtime.KeepAlive(make([]byte, 64<<20))
	// A panic in a broker's goroutine then shows the seed.
	_ = os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")
	m.Run()
}

// hangTimeout is more virtual time than any history takes, unless a stop or a call never returns.
const hangTimeout = 20 * time.Minute

// simulate runs one history, and returns it with the virtual time that it took.
func simulate(t *testing.T, s scenario) (h *history, took time.Duration) {
	root, err := os.MkdirTemp("/dev/shm", "raftwood-simulation")
	if err != nil {
		root = t.TempDir()
	}
	defer os.RemoveAll(root)
	h = newHistory(s, root)
	abort := func(why string) {
		fmt.Printf("%v\n%v\n%s\n", s, &h.trace, allStacks())
		_ = os.RemoveAll(root)
		panic(fmt.Sprintf("seed %d: %s", s.seed, why))
	}
	defer watchForFrozenClock(abort)()

	realTime := time.Now()
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(s.seed)), func(context.Context) {
		synctest.Test(t, func(*testing.T) {
			// The bubble begins in 2000, and the brokers count from when the program began.
			time.Sleep(time.Until(realTime) + time.Hour)
			defer time.AfterFunc(hangTimeout, func() { abort("the history does not end") }).Stop()
			took = h.run()
		})
	})
	return h, took
}

func allStacks() []byte {
	stacks := make([]byte, 64<<20)
	return stacks[:runtime.Stack(stacks, true)]
}

var (
	waitsForMutex = regexp.MustCompile(`(?m)^goroutine \d+ \[sync\.(RW)?Mutex\.R?Lock.*synctest bubble`)
	isAtWork      = regexp.MustCompile(`(?m)^goroutine \d+ \[(runn|syscall|preempted|GC |IO wait).*synctest bubble`)
)

// watchForFrozenClock aborts if the bubble waits for a sync.Mutex whose holder waits for
// virtual time. It goes by the goroutines' states, so a busy machine cannot set it off.
func watchForFrozenClock(abort func(why string)) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for frozen := 0; frozen < 2; {
			select {
			case <-time.After(10 * time.Second):
			case <-ctx.Done():
				return
			}
			if stacks := allStacks(); waitsForMutex.Match(stacks) && !isAtWork.Match(stacks) {
				frozen++
			} else {
				frozen = 0
			}
		}
		abort("the virtual clock is frozen by a sync.Mutex that is held across a wait: make it an iolock")
	}()
	return stop
}

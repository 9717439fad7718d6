package queue

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestJoiningABusyQueueHoldsUpNoOther(t *testing.T) {
	m, key := NewManager(Config{}), queueKey{"busy", 1}
	defer m.Close()
	busy := newQueue(m, key.group, namedPartition{}, nil, 0, new(Session))
	m.queues[key] = busy

	busy.mu.Lock() // as a fetch does while it reads the disk
	joined := make(chan *queue)
	go func() {
		q, _ := m.joinOrStart(key, new(Session), nil)
		joined <- q
	}()
	stacks := make([]byte, 1<<20)
	wait.For(t, "the session to wait for its queue", func() bool {
		return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("(*queue).join("))
	})
	if m.mu.TryLock() {
		m.mu.Unlock()
	} else {
		t.Error("the manager is locked meanwhile")
	}
	busy.mu.Unlock()
	if <-joined != busy {
		t.Error("the session did not join the running queue")
	}
}

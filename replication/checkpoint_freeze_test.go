package replication_test

import (
	"sync"
	"testing"

	"github.com/raftwood/raftwood/replication"
)

// slowEncoder is a list whose encoding lasts until resume is closed.
type slowEncoder struct {
	*list
	began  func()
	resume chan struct{}
}

func (s slowEncoder) Freeze() func() []byte {
	encode := s.list.Freeze()
	return func() []byte {
		s.began()
		<-s.resume
		return encode()
	}
}

func TestCommitsGoOnWhileACheckpointIsEncoded(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, replication.RecordLog)
	encoding, resume := make(chan struct{}), make(chan struct{})
	began, finish := sync.OnceFunc(func() { close(encoding) }), sync.OnceFunc(func() { close(resume) })
	defer finish()
	c.wrap = func(_ int32, l *list) replication.StateMachine { return slowEncoder{l, began, resume} }
	c.openAll()
	c.write(3)

	saved := make(chan error, 1)
	go func() { saved <- replication.Checkpoint(c.groups[1]) }()
	select {
	case <-encoding:
	case err := <-saved:
		t.Fatalf("the checkpoint did not freeze the state: %v", err)
	}
	c.write(2)
	finish()
	if err := <-saved; err != nil {
		t.Fatal(err)
	}
	c.restart(1)
	c.converge()
}

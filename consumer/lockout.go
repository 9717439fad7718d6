package consumer

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

// lockout ends a poll's wait when a broker refuses the credentials, which kgo
// would retry in silence. The poll then checks whether any broker takes them.
type lockout struct {
	consumer *Consumer
	seen     atomic.Bool
}

func (l *lockout) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if !client.LockedOut(err) {
		return
	}
	l.seen.Store(true)
	go func() { // the holder of mu may be waiting for this very connection
		l.consumer.mu.Lock()
		defer l.consumer.mu.Unlock()
		l.consumer.wake()
	}()
}

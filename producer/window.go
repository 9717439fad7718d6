package producer

import (
	"context"
	"sync"
	"time"
)

// windowsPerTimeout sets how far a send may outlive Config.Timeout.
const windowsPerTimeout = 32

// A window is a run of consecutive sends. They share one deadline, which spares
// each a timer, and Flush waits for whole windows, so later sends cannot starve it.
type window struct {
	deadline context.Context
	cancel   context.CancelFunc
	admits   time.Time // until when sends may join
	sends    sync.WaitGroup
}

// windows is guarded by Producer.mu.
type windows struct {
	timeout time.Duration
	open    *window
	drained <-chan struct{} // closed once all sealed windows are done; nil if none was sealed
}

// join adds a send to the open window. The send must call sends.Done.
func (ws *windows) join(now time.Time) *window {
	if ws.open != nil && now.After(ws.open.admits) {
		ws.seal()
	}
	if ws.open == nil {
		w := &window{admits: now.Add(ws.timeout / windowsPerTimeout)}
		w.deadline, w.cancel = context.WithDeadline(context.Background(), w.admits.Add(ws.timeout))
		ws.open = w
	}
	ws.open.sends.Add(1)
	return ws.open
}

// seal returns a channel that is closed once every send so far is done.
func (ws *windows) seal() <-chan struct{} {
	w, earlier, drained := ws.open, ws.drained, make(chan struct{})
	ws.open, ws.drained = nil, drained
	go func() {
		if w != nil {
			w.sends.Wait()
			w.cancel()
		}
		if earlier != nil {
			<-earlier
		}
		close(drained)
	}()
	return drained
}

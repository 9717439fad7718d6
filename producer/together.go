package producer

import (
	"context"
	"sync"

	"github.com/raftwood/raftwood/internal/client"
)

func init() { client.SendTogether = (*Producer).sendTogether }

// sendTogether writes messages to one partition, and waits for the result of each.
// The caller must know that the buffer has room for them all, and that nothing else
// is on its way to that partition.
//
// No broker's answer takes effect until all are buffered. So when a refusal fails
// one of them, it also fails all that follow, and they can be sent again in order.
func (p *Producer) sendTogether(messages []Message) ([]Result, []error) {
	results, errs := make([]Result, len(messages)), make([]error, len(messages))
	var waiting sync.WaitGroup
	sends := make([]*send, 0, len(messages))
	for i, m := range messages {
		s, err := p.admit(context.Background(), &m)
		if err != nil {
			results[i], errs[i] = failed(m.Topic), failure(m.Topic, ErrNotWritten, err)
			continue
		}
		s.done = func(result Result, err error) {
			results[i], errs[i] = result, err
			waiting.Done()
		}
		sends = append(sends, s)
	}
	waiting.Add(len(sends))
	p.attemptTracker.buffering.RLock()
	for _, s := range sends {
		p.dispatch(s)
	}
	p.attemptTracker.buffering.RUnlock()
	waiting.Wait()
	return results, errs
}

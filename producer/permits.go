package producer

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	permitTimeout = time.Second
	maxPermits    = 1 << 14
)

// permits asks, before the first message to a topic, whether the user may write
// to it. A denied message is then never sent, which proves it not written
// however many others are on their way, and tells even a sender at Ack0.
// A nil *permits, for a client with no credentials, asks nothing.
type permits struct {
	mu    sync.RWMutex
	asked map[string]bool // the topics that were not denied
}

func (p *permits) check(ctx context.Context, cl *kgo.Client, topic string) error {
	if p == nil {
		return nil
	}
	p.mu.RLock()
	asked := p.asked[topic]
	p.mu.RUnlock()
	if asked {
		return nil
	}
	if denied(ctx, cl, topic) {
		return fmt.Errorf("the user may not write to it: %w", kerr.TopicAuthorizationFailed)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.asked == nil || len(p.asked) >= maxPermits {
		p.asked = map[string]bool{}
	}
	p.asked[topic] = true
	return nil
}

// forget has every topic asked about again, after a broker has denied a write.
func (p *permits) forget() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		clear(p.asked)
	}
}

// denied is false if the cluster does not say, and leaves it to the write.
func denied(ctx context.Context, cl *kgo.Client, topic string) bool {
	const notReported = math.MinInt32
	ctx, cancel := context.WithTimeout(ctx, permitTimeout)
	defer cancel()
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}, IncludeTopicAuthorizedOperations: true}
	resp, err := req.RequestWith(ctx, cl)
	if err != nil || len(resp.Topics) != 1 {
		return false
	}
	t := resp.Topics[0]
	return t.ErrorCode == kerr.TopicAuthorizationFailed.Code ||
		t.ErrorCode == 0 && t.AuthorizedOperations != notReported && t.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) == 0
}

package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

const (
	drainPoll = 200 * time.Millisecond
	// drainSilence is how long no broker may answer before a drain is no longer watched.
	drainSilence = 30 * time.Second
)

// Drain is how far the decommission of a broker has come.
type Drain struct {
	Broker   int32
	Done     bool    // the broker has left the cluster
	Replicas int     // that it still has
	Copied   float64 // how many of those have been copied, counting parts

	// What may be holding it up.
	NoController bool
	Down         []int32 // other brokers
}

// drainOf also reports whether the layout knows of such a drain.
func drainOf(broker int32, layout clustermsg.Layout) (d Drain, known bool) {
	d = Drain{Broker: broker, Done: slices.Contains(layout.Removed, broker), NoController: layout.Leader < 0}
	for _, b := range layout.Brokers {
		if b.ID == broker {
			d.Replicas, known = b.Replicas, b.Draining
		} else if !b.Up {
			d.Down = append(d.Down, b.ID)
		}
	}
	for _, m := range layout.Moves {
		if m.Bytes > 0 && slices.Contains(m.From, broker) && !slices.Contains(m.To, broker) {
			d.Copied += float64(m.Copied) / float64(m.Bytes)
		}
	}
	return d, known
}

// Decommission has the cluster move all replicas off a broker, and then remove it for good.
// It returns once that has begun, and can be repeated.
func (c *Client) Decommission(ctx context.Context, broker int32) (Drain, error) {
	if err := c.discoverBrokers(ctx); err != nil {
		return Drain{}, err
	}
	layout, err := inspect.Decommission(ctx, c.kafka, broker, false)
	if err != nil {
		return Drain{}, err
	}
	drain, _ := drainOf(broker, layout)
	return drain, nil
}

// discoverBrokers is needed since the only seed may be the broker that leaves.
func (c *Client) discoverBrokers(ctx context.Context) error {
	_, err := c.kadm.BrokerMetadata(ctx)
	return inspect.Refusal("cannot describe the cluster", err, "")
}

// CancelDecommission keeps a broker that has not left yet. It gets its share of replicas back.
func (c *Client) CancelDecommission(ctx context.Context, broker int32) error {
	_, err := inspect.Decommission(ctx, c.kafka, broker, true)
	return err
}

// AwaitDecommission waits until a broker has left the cluster, and meanwhile calls progress,
// unless that is nil, several times a second. It fails with [ErrNotFound] if the decommission
// is cancelled or never began. After any other error the decommission goes on.
func (c *Client) AwaitDecommission(ctx context.Context, broker int32, progress func(Drain)) error {
	for answered := time.Now(); notify.Sleep(ctx, drainPoll, nil); {
		brief, cancel := context.WithTimeout(ctx, probeTimeout)
		layout, err := inspect.Layout(brief, c.kafka)
		cancel()
		if client.Denied(err) || err != nil && time.Since(answered) > drainSilence {
			return fmt.Errorf("the decommission goes on, but cannot be watched: %w", err)
		} else if err != nil {
			continue
		}
		answered = time.Now()
		switch drain, known := drainOf(broker, layout); {
		case drain.Done:
			return nil
		case known && progress != nil:
			progress(drain)
		case !known && layout.Current: // a broker that is out of touch may not have heard of the drain
			return inspect.Mark(ErrNotFound, fmt.Errorf("the decommission of broker %d was cancelled", broker))
		}
	}
	return ctx.Err()
}

// AwaitPreferredLeaders waits until every partition is led by its preferred replica, which
// takes over by itself once it is in sync. Call it between the restarts of a rolling upgrade.
// While such a replica's broker is down, only ctx ends the wait.
func (c *Client) AwaitPreferredLeaders(ctx context.Context) error {
	return client.Retry(ctx, client.Transient, func() error {
		req := kmsg.NewPtrElectLeadersRequest()
		req.TimeoutMillis = int32(probeTimeout.Milliseconds())
		resp, err := req.RequestWith(ctx, c.kafka)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err != nil {
			return inspect.Refusal("cannot wait for the preferred leaders", err, "")
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					return inspect.ResponseError(fmt.Sprintf("partition %d of topic %q", p.Partition, t.Topic), p.ErrorCode, p.ErrorMessage)
				}
			}
		}
		return nil
	})
}

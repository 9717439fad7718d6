package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
)

// label turns the fields of m that are for queues into headers.
func (p *Producer) label(ctx context.Context, m *Message) error {
	if m.RoutingKey != "" {
		if len(m.RoutingKey) > routing.MaxKeyBytes {
			return fmt.Errorf("the routing key has %d bytes, and the limit is %d", len(m.RoutingKey), routing.MaxKeyBytes)
		}
		m.setHeader(routing.KeyHeader, m.RoutingKey)
	}
	switch expires := !m.ExpiresAt.IsZero(); {
	case m.JobID == "" && !expires && m.TTL == 0:
		return nil
	case len(m.JobID) > routing.MaxJobIDBytes:
		return fmt.Errorf("the job id has %d bytes, and the limit is %d", len(m.JobID), routing.MaxJobIDBytes)
	case expires && m.TTL != 0:
		return errors.New("the message has both ExpiresAt and TTL")
	case m.TTL < 0:
		return fmt.Errorf("the time to live %v is negative", m.TTL)
	case expires && (m.ExpiresAt.Year() < 1974 || m.ExpiresAt.Year() > maxYear):
		return fmt.Errorf("the expiry %v is outside the years 1974 to %d", m.ExpiresAt, maxYear)
	case expires:
		m.setHeader(queuemsg.ExpiresAt, strconv.FormatInt(m.ExpiresAt.UnixMilli(), 10), queuemsg.TTL, queuemsg.DeadQueue)
	case m.TTL > 0:
		m.setHeader(queuemsg.TTL, strconv.FormatInt(max(m.TTL, time.Millisecond).Milliseconds(), 10), queuemsg.ExpiresAt, queuemsg.DeadQueue)
	}
	if m.JobID != "" {
		m.setHeader(queuemsg.JobID, m.JobID, queuemsg.DeadQueue)
	}
	return p.checkJobsAreServed(ctx)
}

// setHeader replaces any header of that name, and drops those that would override it. A consumed
// record that is sent again may have either.
func (m *Message) setHeader(name, value string, rivals ...string) {
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h Header) bool {
		return routing.Is(h.Key, name) || slices.ContainsFunc(rivals, func(rival string) bool { return routing.Is(h.Key, rival) })
	})
	m.Headers = append(m.Headers, Header{Key: name, Value: []byte(value)})
}

// checkJobsAreServed fails while the cluster would store a job's headers and ignore them. It asks
// until the answer is yes, since the feature level never falls.
func (p *Producer) checkJobsAreServed(ctx context.Context) error {
	if p.jobsServed.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
	defer cancel()
	err := client.Retry(ctx, client.Transient, func() error {
		return client.RequireLevel(ctx, p.client, formats.Level2, "a job id or an expiry")
	})
	if err == nil {
		p.jobsServed.Store(true)
	}
	return err
}

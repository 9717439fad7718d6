package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// ErrNoSchedule means that a topic has no schedule of the given name.
var ErrNoSchedule = errors.New("there is no such schedule")

// Schedule has the brokers write a message again and again, by Cron or else by Every.
type Schedule struct {
	// Name is unique within the topic, and has up to 255 bytes.
	Name string

	// Cron has five fields, as in "30 2 * * mon-fri", or is a word such as "@daily".
	Cron string
	// Zone is the time zone of Cron, such as "Europe/Berlin". Default: UTC.
	Zone string

	// Every is an interval of a second or more, counted from the first declaration.
	Every time.Duration

	// Message is what each tick writes. Its header x-due-at then gives the tick's
	// time. It can have no delay, DelayID, Partition, JobID or ExpiresAt.
	Message Message
}

// Schedule declares a recurring schedule, which lasts until Unschedule. Each tick
// enters the topic exactly once, and the ticks that an outage holds up become one.
//
// A program can declare its schedules at every start, and again after any error. A
// declaration replaces the message of the one with the same name, and leaves its
// ticks as they were unless Cron, Zone or Every differs.
func (p *Producer) Schedule(ctx context.Context, s Schedule) error {
	m := s.Message
	return p.withNames(ctx, fmt.Sprintf("declare schedule %.255q", s.Name), m.Topic, true, func(ctx context.Context, names client.Names) error {
		switch {
		case m.Delay != 0 || !m.DeliverAt.IsZero() || m.DelayID != "" || m.Partition != nil:
			return errors.New("its message cannot have Delay, DeliverAt, DelayID or Partition")
		case m.JobID != "" || !m.ExpiresAt.IsZero():
			return errors.New("its message cannot have JobID or ExpiresAt, with which queues would pass over later ticks")
		case (s.Cron == "") == (s.Every == 0):
			return errors.New("it needs exactly one of Cron and Every")
		}
		if err := p.label(ctx, &m); err != nil {
			return err
		}
		r := batch.Record{Key: m.Key, Value: m.Value}
		for _, h := range withoutDelays(m.Headers, true) {
			r = r.WithHeader(h.Key, h.Value)
		}
		return names.Declare(ctx, s.Name, s.Cron, s.Zone, s.Every, r)
	})
}

// Unschedule deletes a schedule, or returns ErrNoSchedule. A tick that is overdue, or
// due within 200 ms, may still be delivered. An empty topic means Config.Topic.
func (p *Producer) Unschedule(ctx context.Context, topic, name string) error {
	return p.withNames(ctx, fmt.Sprintf("delete schedule %.255q", name), topic, false, func(ctx context.Context, names client.Names) error {
		if existed, err := names.Cancel(ctx, name, true); !existed {
			return cmp.Or(err, ErrNoSchedule)
		}
		return nil
	})
}

// ScheduleStatus describes a schedule that has been declared.
type ScheduleStatus struct {
	Name, Cron, Zone string
	Every            time.Duration
	Last, Next       time.Time // of its ticks; zero for none
	Key              []byte    // its first 256 bytes
	ValueBytes       int
}

func statusOf(s delaymsg.Pending) ScheduleStatus {
	return ScheduleStatus{s.ID, s.Cron, s.Zone, time.Duration(s.Every) * time.Millisecond, delaymsg.Time(s.LastDue), delaymsg.Time(s.Due), s.Key, s.ValueBytes}
}

// Schedules lists a topic's schedules by name. Like LookupSchedule, it needs the right
// to read the topic. An empty topic means Config.Topic.
func (p *Producer) Schedules(ctx context.Context, topic string) (listed []ScheduleStatus, err error) {
	err = p.withNames(ctx, "list the schedules", topic, false, func(ctx context.Context, names client.Names) error {
		schedules, err := names.Schedules(ctx)
		for _, s := range schedules {
			listed = append(listed, statusOf(s))
		}
		return err
	})
	return listed, err
}

// LookupSchedule returns one schedule, or ErrNoSchedule.
func (p *Producer) LookupSchedule(ctx context.Context, topic, name string) (status ScheduleStatus, err error) {
	err = p.withNames(ctx, fmt.Sprintf("look up schedule %.255q", name), topic, false, func(ctx context.Context, names client.Names) error {
		found, err := names.Find(ctx, name, true)
		if found == nil {
			return cmp.Or(err, ErrNoSchedule)
		}
		status = statusOf(found.Pending)
		return nil
	})
	return status, err
}

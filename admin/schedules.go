package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// Schedule is a recurring schedule, as package producer declares one. It has Cron and Zone, or Every.
type Schedule struct {
	Name       string
	Cron, Zone string
	Every      time.Duration
	Last, Next time.Time // of its ticks; zero for none
	Key        []byte    // its first 256 bytes
	ValueBytes int
}

// MarshalJSON writes the key as it would a [Name], or null, and leaves out what does not apply.
func (s Schedule) MarshalJSON() ([]byte, error) {
	return inspect.JSON(struct {
		Name       string `json:"name"`
		Cron       string `json:"cron,omitempty"`
		Zone       string `json:"zone,omitempty"`
		Every      int64  `json:"everyMs,omitempty"`
		Last       string `json:"last,omitempty"`
		Next       string `json:"next,omitempty"`
		Key        any    `json:"key"`
		ValueBytes int    `json:"valueBytes"`
	}{s.Name, s.Cron, s.Zone, s.Every.Milliseconds(), inspect.DueText(s.Last), inspect.DueText(s.Next), inspect.Lossless(s.Key), s.ValueBytes})
}

func scheduleOf(s delaymsg.Pending) Schedule {
	return Schedule{s.ID, s.Cron, s.Zone, time.Duration(s.Every) * time.Millisecond, delaymsg.Time(s.LastDue), delaymsg.Time(s.Due), s.Key, s.ValueBytes}
}

// Schedules lists a topic's schedules by name. The error may be [ErrIncomplete].
func (c *Client) Schedules(ctx context.Context, topic string) ([]Schedule, error) {
	listed := []Schedule{}
	s, err := inspect.FindStaging(ctx, c.kadm, topic)
	if err != nil || s.Partitions == 0 {
		return listed, err
	}
	found, err := client.Names{Client: c.kafka, Staging: s.Topic}.Schedules(ctx)
	for _, one := range found {
		listed = append(listed, scheduleOf(one))
	}
	if errors.Is(err, client.ErrNoMajority) {
		return listed, inspect.Incomplete(err)
	}
	return listed, inspect.Classify(err)
}

// Schedule returns one schedule, or an error that matches [ErrNotFound].
func (c *Client) Schedule(ctx context.Context, topic, name string) (Schedule, error) {
	found, err := c.findNamed(ctx, topic, name, true)
	return scheduleOf(found.Pending), err
}

// DeleteSchedule ends a schedule, or returns an error that matches [ErrNotFound]. A tick
// that is overdue, or due within 200 ms, may still be delivered.
func (c *Client) DeleteSchedule(ctx context.Context, topic, name string) error {
	return c.cancelNamed(ctx, topic, name, true)
}

// PendingByID returns the delayed record to which its producer gave an id. If none can still
// be cancelled, the error matches [ErrNotFound].
func (c *Client) PendingByID(ctx context.Context, topic, id string) (PendingRecord, error) {
	found, err := c.findNamed(ctx, topic, id, false)
	if err != nil {
		return PendingRecord{}, err
	}
	return pendingRecordOf(found.Partition, found.Pending), nil
}

// CancelByID withdraws the delayed record to which its producer gave an id. If there is none,
// or it is about to be released, the error matches [ErrNotFound].
func (c *Client) CancelByID(ctx context.Context, topic, id string) error {
	return c.cancelNamed(ctx, topic, id, false)
}

func (c *Client) findNamed(ctx context.Context, topic, name string, schedule bool) (client.Found, error) {
	var found *client.Found
	err := c.withName(ctx, topic, name, schedule, func(names client.Names) (_ bool, err error) {
		found, err = names.Find(ctx, name, schedule)
		return found != nil, err
	})
	return *cmp.Or(found, new(client.Found)), err
}

func (c *Client) cancelNamed(ctx context.Context, topic, name string, schedule bool) error {
	return c.withName(ctx, topic, name, schedule, func(names client.Names) (bool, error) { return names.Cancel(ctx, name, schedule) })
}

// withName calls fn unless the topic has never had a delayed record, and fails unless fn finds the name.
func (c *Client) withName(ctx context.Context, topic, name string, schedule bool, fn func(client.Names) (found bool, err error)) error {
	s, err := inspect.FindStaging(ctx, c.kadm, topic)
	found := false
	if err == nil && s.Partitions > 0 {
		found, err = fn(client.Names{Client: c.kafka, Staging: s.Topic})
	}
	switch {
	case err != nil || found:
		return inspect.Classify(err)
	case schedule:
		return inspect.Mark(ErrNotFound, fmt.Errorf("topic %q has no schedule %.255q", topic, name))
	}
	return inspect.Mark(ErrNotFound, fmt.Errorf("no record with the id %.255q is pending in topic %q: it may have been released or cancelled", name, topic))
}

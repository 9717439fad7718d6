package checker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	grownPartitions = 2
	changedSetting  = "max.message.bytes"
	changedValue    = "123456"
)

// changingTopic is one topic of Changes, from its creation to its deletion.
type changingTopic struct {
	addrs []string
	name  string
	kept  bool
	// firstWriter is past those of earlier topics of this name, so that their records show.
	firstWriter int

	stepsDone int
	changes   int // acknowledged
	// doubtful says that an attempt at a change failed, and may yet take effect.
	doubtful bool
	deleted  bool
	audits   []*audit
}

// live takes the topic through its remaining steps, with a pause before each. After an
// error it can be called again.
func (t *changingTopic) live(ctx context.Context, pause time.Duration) error {
	steps := []func(context.Context) error{t.create, t.write, t.grow, t.write, t.reconfigure, t.write, t.readBack, t.delete}
	for ; t.stepsDone < len(steps); t.stepsDone++ {
		if !notify.Sleep(ctx, pause, nil) {
			return ctx.Err()
		}
		if err := steps[t.stepsDone](ctx); err != nil {
			return fmt.Errorf("topic %s is stuck at step %d: %w", t.name, t.stepsDone+1, err)
		}
	}
	return nil
}

// change repeats a request until it succeeds. The error already counts as success if an
// earlier attempt may have taken effect.
func (t *changingTopic) change(ctx context.Context, req kmsg.Request, already *kerr.Error, codeOf func(kmsg.Response) int16) error {
	link := NewLink(t.addrs...)
	defer link.Close()
	return Persist(ctx, func() error {
		resp, err := call[kmsg.Response](link, req)
		if err == nil {
			err = link.failFor(codeOf(resp))
		}
		if err == nil || t.doubtful && already != nil && errors.Is(err, already) {
			t.changes++
			return nil
		}
		t.doubtful = t.doubtful || !errors.Is(err, errNotSent)
		return err
	})
}

func (t *changingTopic) create(ctx context.Context) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.TimeoutMillis = requestTimeoutMillis
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: t.name, NumPartitions: 1, ReplicationFactor: -1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("-1")}},
	}}
	err := t.change(ctx, req, kerr.TopicAlreadyExists, func(r kmsg.Response) int16 { return r.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode })
	if err == nil {
		t.kept = t.kept || t.doubtful // a late attempt could create it again
		t.addPartition()
	}
	return err
}

func (t *changingTopic) addPartition() {
	l := newLedger(t.name, int32(len(t.audits)), Cleaning{})
	for range t.firstWriter {
		l.addWriter(false)
	}
	t.audits = append(t.audits, &audit{ledger: l})
}

func (t *changingTopic) grow(ctx context.Context) error {
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.TimeoutMillis = requestTimeoutMillis
	req.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: grownPartitions}}
	err := t.change(ctx, req, kerr.InvalidPartitions, func(r kmsg.Response) int16 { return r.(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode })
	if err == nil {
		t.addPartition()
	}
	return err
}

func (t *changingTopic) reconfigure(ctx context.Context) error {
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: changedSetting, Value: new(changedValue)}},
	}}
	return t.change(ctx, req, nil, func(r kmsg.Response) int16 { return r.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode })
}

func (t *changingTopic) write(ctx context.Context) error {
	return finishEach(t.audits, func(a *audit) error {
		_, err := directFeed(a.ledger, t.addrs).writeLast(ctx)
		return err
	})
}

// readBack takes the final read of a topic that is about to be deleted.
func (t *changingTopic) readBack(ctx context.Context) error {
	if t.kept {
		return nil
	}
	return finishEach(t.audits, func(a *audit) error {
		last, err := directFeed(a.ledger, t.addrs).writeLast(ctx)
		if err != nil {
			return err
		}
		final, err := readAll(ctx, a.ledger, t.addrs, last)
		if err == nil {
			a.final = &final
		}
		return err
	})
}

func (t *changingTopic) delete(ctx context.Context) error {
	if t.kept {
		return nil
	}
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TimeoutMillis, req.TopicNames = requestTimeoutMillis, []string{t.name}
	err := t.change(ctx, req, kerr.UnknownTopicOrPartition, func(r kmsg.Response) int16 { return r.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode })
	t.deleted = err == nil
	return err
}

// isCertain reports whether no change or write can still arrive under the topic's name.
func (t *changingTopic) isCertain() bool {
	for _, a := range t.audits {
		for _, w := range a.writers {
			if slices.ContainsFunc(w.writes, func(w write) bool { return w.outcome == Unknown }) {
				return false
			}
		}
	}
	return !t.doubtful
}

func (t *changingTopic) finish(ctx context.Context, c Cluster) error {
	if t.deleted {
		return nil
	}
	return finishEach(t.audits, func(a *audit) error { return directFeed(a.ledger, t.addrs).finish(ctx, c, a) })
}

func (t *changingTopic) judge() (v Verdict) {
	for _, a := range t.audits {
		v.Add(a.judge(a.copies()...))
	}
	v.Changes = t.changes
	return v
}

// judgeView needs all the topic's steps to be done.
func (t *changingTopic) judgeView(broker int32, view topicView) (v Verdict) {
	switch {
	case t.deleted && view != topicView{}:
		v.flag(Revived, "%s was deleted, yet broker %d has %d partitions and %d folders of it", t.name, broker, view.partitions, view.folders)
	case t.deleted:
	case view.partitions != grownPartitions:
		v.flag(Lost, "%s has grown to %d partitions, and broker %d knows %d", t.name, grownPartitions, broker, view.partitions)
	case view.setting != changedValue:
		v.flag(Lost, "%s was given %s=%s, and broker %d has %s", t.name, changedSetting, changedValue, broker, view.setting)
	}
	return v
}

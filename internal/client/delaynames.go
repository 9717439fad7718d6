package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// ParseDelayName returns a delayed record's id or a schedule's name as brokers know it.
func ParseDelayName(text string) ([]byte, error) {
	name, err := delaymsg.ParseID([]byte(text))
	if err != nil {
		return nil, kafkaerr.New(kerr.InvalidRequest, "the id or name %v", err)
	}
	return name, nil
}

// IDPartitions returns how many partitions of a staging topic take ids and schedules.
func IDPartitions(ctx context.Context, cl *kgo.Client, staging string) (count int32, err error) {
	err = Retry(ctx, UntilKnown(Transient), func() error {
		answer, err := cl.Request(ctx, &delaymsg.Request{Topic: staging, IDPartitions: true})
		if err != nil {
			return err
		}
		resp := answer.(*delaymsg.Response)
		count = resp.IDPartitions
		return Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
	if err == nil && count < 1 { // the first release ignores the question
		err = kafkaerr.New(kerr.UnsupportedVersion, "ids and schedules need feature level 2: finish upgrading all brokers")
	}
	return count, err
}

// Names reaches the ids and schedules of a staging topic that exists. Its client needs the option
// OwnRequests, and must wait for acknowledgements.
type Names struct {
	Client  *kgo.Client
	Staging string
}

// locate returns a name as brokers know it, and a request to its partition.
func (n Names) locate(ctx context.Context, text string) (name []byte, in delaymsg.Request, err error) {
	if name, err = ParseDelayName(text); err != nil {
		return nil, in, err
	}
	count, err := IDPartitions(ctx, n.Client, n.Staging)
	if err != nil {
		return nil, in, err
	}
	return name, delaymsg.Request{Topic: n.Staging, Partition: delaymsg.PartitionOf(name, count)}, nil
}

// Found is a pending record or a schedule, and where it is.
type Found struct {
	delaymsg.Pending
	Partition int32
	TopicID   string
}

// Find returns the pending record that has an id, or else the schedule that has a name. It returns
// nil if there is none.
func (n Names) Find(ctx context.Context, text string, schedule bool) (*Found, error) {
	name, ask, err := n.locate(ctx, text)
	if err != nil {
		return nil, err
	}
	ask.List = &delaymsg.ListQuery{ID: string(name), Schedules: schedule}
	resp, id, err := askDelays(ctx, n.Client, ask)
	if err != nil || len(resp.Pending) == 0 {
		return nil, err
	}
	return &Found{resp.Pending[0], ask.Partition, id}, nil
}

// Schedules lists all the schedules, by name. With ErrNoMajority it lists those of the other partitions.
func (n Names) Schedules(ctx context.Context) ([]delaymsg.Pending, error) {
	const partitionsAtOnce = 16
	count, err := IDPartitions(ctx, n.Client, n.Staging)
	if err != nil {
		return nil, err
	}
	lists, gaps := make([][]delaymsg.Pending, count), make([]error, count)
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(partitionsAtOnce)
	for p := range count {
		asking.Go(func() error {
			resp, err := SurveyDelays(ctx, n.Client, delaymsg.Request{Topic: n.Staging, Partition: p, List: &delaymsg.ListQuery{Schedules: true}})
			if errors.Is(err, ErrNoMajority) {
				gaps[p] = fmt.Errorf("partition %d: %w", p, err)
				return nil
			} else if err != nil {
				return fmt.Errorf("partition %d: %w", p, err)
			}
			lists[p] = resp.Pending
			return nil
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	return slices.SortedFunc(slices.Values(slices.Concat(lists...)), func(a, b delaymsg.Pending) int { return strings.Compare(a.ID, b.ID) }), cmp.Or(gaps...)
}

// Declare makes r the record of a schedule. The broker judges the timing.
func (n Names) Declare(ctx context.Context, name, cron, zone string, every time.Duration, r batch.Record) error {
	if cron != "" {
		r = r.WithHeader(delaymsg.Cron, []byte(cron))
	}
	if zone != "" {
		r = r.WithHeader(delaymsg.Zone, []byte(zone))
	}
	if every != 0 {
		r = r.WithHeader(delaymsg.Every, strconv.AppendInt(nil, every.Milliseconds(), 10))
	}
	_, _, err := n.write(ctx, delaymsg.Schedule, name, r)
	return err
}

// Cancel withdraws the pending record that has an id, or else the schedule that has a name. It
// reports whether there was one.
func (n Names) Cancel(ctx context.Context, name string, schedule bool) (bool, error) {
	header := delaymsg.CancelID
	if schedule {
		header = delaymsg.CancelSchedule
	}
	ask, offset, err := n.write(ctx, header, name, batch.Record{})
	if err != nil {
		return false, err
	}
	ask.Outcome = &delaymsg.OutcomeQuery{Record: offset, Cancel: offset}
	return AwaitCancel(ctx, n.Client, ask)
}

// write stages r with a name in a header. It sends a batch of its own, since kgo would drop the cause
// of a refusal. The batch has a producer id, because a second copy could undo a later change.
func (n Names) write(ctx context.Context, header, text string, r batch.Record) (in delaymsg.Request, offset int64, err error) {
	name, in, err := n.locate(ctx, text)
	if err != nil {
		return in, 0, err
	}
	r.Time = time.Now().UnixMilli()
	records, err := batch.Build(batch.None, batch.Producer{}, r.WithHeader(header, name))
	if err != nil {
		return in, 0, err
	}
	err = Retry(ctx, Transient, func() error {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, n.Client)
		if err == nil {
			records.SetProducer(batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch})
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		return err
	})
	if err != nil {
		return in, 0, err
	}
	return stage(ctx, n.Client, in, records)
}

var errUndecided = errors.New("the cancel has not committed")

// AwaitCancel sends a request for a cancel's outcome until that is decided, and reports whether the
// cancel won.
func AwaitCancel(ctx context.Context, cl *kgo.Client, ask delaymsg.Request) (won bool, err error) {
	err = Retry(ctx, func(err error) bool { return errors.Is(err, errUndecided) }, func() error {
		resp, err := AskDelays(ctx, cl, ask)
		if err != nil {
			return err
		}
		switch won = resp.Outcome == delaymsg.Cancelled; resp.Outcome {
		case delaymsg.Cancelled, delaymsg.NotPending:
			return nil
		case delaymsg.Undecided:
			return errUndecided
		}
		return fmt.Errorf("the outcome is %.40s", resp.Outcome)
	})
	return won, err
}

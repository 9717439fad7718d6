package console

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

func listQuotas(ctx context.Context, c call) (any, error) { return c.admin.Quotas(ctx) }

func listUsers(ctx context.Context, c call) (any, error) {
	users, err := c.admin.Users(ctx)
	if err != nil {
		return nil, err
	}
	acls, err := c.admin.ACLs(ctx, "")
	return struct {
		Users []admin.User `json:"users"`
		admin.ACLReport
	}{users, acls}, err
}

// expand joins the rows of each thing that a listing has returned. It passes over what has gone
// since or is denied. Any other failure leaves the result incomplete.
func expand[T, Row any](ctx context.Context, listed []T, unknown error, rowsOf func(context.Context, T) ([]Row, error)) ([]Row, error) {
	if unknown != nil && !inspect.IsIncomplete(unknown) {
		return nil, unknown
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout/3)
	defer cancel()
	rows := make([][]Row, len(listed))
	var asking errgroup.Group
	asking.SetLimit(4 * readers)
	for i, one := range listed {
		asking.Go(func() (err error) {
			if rows[i], err = rowsOf(ctx, one); errors.Is(err, admin.ErrNotFound) || errors.Is(err, admin.ErrDenied) {
				return nil
			}
			return err
		})
	}
	unknown = cmp.Or(unknown, asking.Wait())
	return append([]Row{}, slices.Concat(rows...)...), inspect.Incomplete(unknown)
}

func listTransactions(ctx context.Context, c call) (any, error) {
	open, err := c.admin.OpenTransactions(ctx)
	return expand(ctx, open, err, func(ctx context.Context, listed admin.TransactionSummary) ([]admin.TransactionReport, error) {
		t, err := c.admin.Transaction(ctx, string(listed.ID))
		if err != nil || !t.Open() {
			return nil, err
		}
		return []admin.TransactionReport{t}, nil
	})
}

type topicSchedule struct {
	Topic    string         `json:"topic"`
	Schedule admin.Schedule `json:"schedule"`
}

func listSchedules(ctx context.Context, c call) (any, error) {
	topics, err := c.admin.Topics(ctx)
	return expand(ctx, topics, err, func(ctx context.Context, t admin.TopicSummary) (rows []topicSchedule, _ error) {
		target, staging := delaymsg.Target(t.Name)
		if !staging {
			return nil, nil
		}
		schedules, err := c.admin.Schedules(ctx, target)
		for _, s := range schedules {
			rows = append(rows, topicSchedule{target, s})
		}
		return rows, err
	})
}

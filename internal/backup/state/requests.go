package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
)

// retryTimeout is how long one step is tried again through elections and restarts.
const retryTimeout = time.Minute

// ask sends a request to any broker, and decodes the answer.
func ask[Answer any](ctx context.Context, cl *kgo.Client, req kmsg.Request) (answer Answer, err error) {
	got, err := cl.Request(ctx, req)
	if err != nil {
		return answer, err
	}
	resp := got.(*statemsg.Response)
	if err := client.Refusal(resp.ErrorCode, resp.ErrorMessage); err != nil {
		return answer, err
	}
	err = json.Unmarshal(resp.Answer, &answer)
	return answer, err
}

// retry runs try until it succeeds or fails for good, for at most retryTimeout.
func retry(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	transient := func(err error) bool { return client.Transient(err) || errors.Is(err, kerr.SnapshotNotFound) }
	return client.Retry(ctx, transient, func() error { return try(ctx) })
}

// export reads a section, all of it as of one moment after the call.
func export[T any](ctx context.Context, cl *kgo.Client, section statemsg.Section, shard int32) (value T, err error) {
	var data []byte
	err = retry(ctx, func(ctx context.Context) error {
		data = data[:0]
		for next := (statemsg.Export{Section: section, Shard: shard}); ; {
			page, err := ask[statemsg.Page](ctx, cl, &statemsg.ExportRequest{Request: statemsg.With(next)})
			if data = append(data, page.Data...); err != nil || page.Snapshot == 0 {
				return err
			}
			next.Snapshot, next.Position = page.Snapshot, len(data)
		}
	})
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("reading the cluster's %s: %w", section, err)
	}
	return value, nil
}

// exportShards joins a section's lists from all of its shards.
func exportShards[T any](ctx context.Context, cl *kgo.Client, section statemsg.Section, shards int32) (all []T, err error) {
	byShard := make([][]T, shards)
	calls, ctx := errgroup.WithContext(ctx)
	for shard := range shards {
		calls.Go(func() (err error) {
			byShard[shard], err = export[[]T](ctx, cl, section, shard)
			return err
		})
	}
	err = calls.Wait()
	for _, list := range byShard {
		all = append(all, list...)
	}
	return all, err
}

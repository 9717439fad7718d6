package s3

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

// List leaves out objects whose names are not keys, such as the folders that consoles make.
// After a failure it goes on from the last name that it saw.
func (s *store) List(ctx context.Context, prefix, after string) iter.Seq2[objects.Object, error] {
	return func(yield func(objects.Object, error) bool) {
		l := listing{store: s, within: s.prefix + prefix, after: after, yield: yield}
		if after != "" && after >= prefix {
			l.last = s.prefix + after
		}
		err := objects.CheckPrefix(prefix)
		for err == nil && !l.ended {
			err = s.retry(ctx, "listing", prefix, func() error {
				from := l.last
				err := l.resume(ctx)
				if l.last != from && passing(err) {
					return nil // the next page gets attempts of its own
				}
				return err
			})
		}
		if err != nil {
			yield(objects.Object{}, err)
		}
	}
}

type listing struct {
	*store
	within string // the prefix in the bucket
	after  string
	last   string // the latest name in the bucket
	ended  bool
	yield  func(objects.Object, error) bool
}

func (l *listing) resume(ctx context.Context) error {
	// A server may send empty pages, but not for ever.
	w := newWatchdog(ctx, 2*l.stallTimeout)
	defer w.stop()
	opts := minio.ListObjectsOptions{Prefix: l.within, StartAfter: l.last, Recursive: true, MaxKeys: keysPerRequest, FetchOwner: new(false)}
	for info := range l.client.ListObjectsIter(w.ctx, l.bucket, opts) {
		if info.Err != nil {
			return w.explain(info.Err)
		}
		if !strings.HasPrefix(info.Key, l.within) || info.Key <= l.last {
			return final{fmt.Errorf("the server listed %.100q after %.100q, which is out of order", l.keyring.hide(info.Key), l.keyring.hide(l.last))}
		}
		l.last = info.Key
		w.timer.Stop()
		key := info.Key[len(l.prefix):]
		if objects.CheckKey(key) == nil && !l.yield(objects.Object{Key: key, Bytes: info.Size, Modified: info.LastModified}, nil) {
			l.ended = true
			return nil
		}
		w.timer.Reset(w.timeout)
	}
	// When its context ends, minio-go ends a listing as if it were complete.
	l.ended = w.ctx.Err() == nil
	return context.Cause(w.ctx)
}

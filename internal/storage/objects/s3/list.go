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
//
// It asks for a whole folder from a little before the first key, and picks keys itself.
// SeaweedFS 4.18 otherwise drops keys: those of later pages if the prefix ends within a name,
// and those of a folder that start-after names.
func (s *store) List(ctx context.Context, prefix, after string) iter.Seq2[objects.Object, error] {
	return func(yield func(objects.Object, error) bool) {
		folder := prefix[:strings.LastIndex(prefix, "/")+1]
		l := listing{store: s, folder: s.prefix + folder, wanted: prefix, after: after, yield: yield, ended: beyond(after, prefix)}
		if from := max(prefix, after); from != folder {
			l.last = s.prefix + justBefore(from)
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

// beyond reports whether key sorts after all that begins with prefix.
func beyond(key, prefix string) bool { return key > prefix && !strings.HasPrefix(key, prefix) }

// justBefore returns a name in the folder of key, that sorts a little before it. What is
// not a key is returned as it is.
func justBefore(key string) string {
	if objects.CheckKey(key) != nil {
		return key
	}
	last := key[len(key)-1] - 1
	if last == '/' {
		last--
	}
	return key[:len(key)-1] + string(last) + "~"
}

type listing struct {
	*store
	wanted, after string // the arguments of List
	folder        string // as named in the bucket
	last          string // the latest name in the bucket
	ended         bool
	yield         func(objects.Object, error) bool
}

func (l *listing) resume(ctx context.Context) error {
	// A server may send empty pages, but not for ever.
	w := newWatchdog(ctx, 2*l.stallTimeout)
	defer w.stop()
	opts := minio.ListObjectsOptions{Prefix: l.folder, StartAfter: l.last, Recursive: true, MaxKeys: keysPerRequest, FetchOwner: new(false)}
	for info := range l.client.ListObjectsIter(w.ctx, l.bucket, opts) {
		if info.Err != nil {
			return w.explain(info.Err)
		}
		key := strings.TrimPrefix(info.Key, l.prefix)
		valid := objects.CheckKey(key) == nil
		if !strings.HasPrefix(info.Key, l.folder) || info.Key <= l.last {
			if !valid {
				continue
			}
			return final{fmt.Errorf("the server listed %.100q after %.100q, which is out of order", l.keyring.hide(info.Key), l.keyring.hide(l.last))}
		}
		l.last = info.Key
		w.timer.Stop()
		object := objects.Object{Key: key, Bytes: info.Size, Modified: info.LastModified}
		if beyond(key, l.wanted) || valid && key > l.after && strings.HasPrefix(key, l.wanted) && !l.yield(object, nil) {
			l.ended = true
			return nil
		}
		w.timer.Reset(w.timeout)
	}
	// When its context ends, minio-go ends a listing as if it were complete.
	l.ended = w.ctx.Err() == nil
	return context.Cause(w.ctx)
}

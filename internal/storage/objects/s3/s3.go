// Package s3 is the object store on Amazon S3, and on servers that speak its protocol.
package s3

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/internal/loan"
)

const (
	// maxObjectReply is enough to tell that an object is too large.
	maxObjectReply = objects.MaxBytes + 1
	// keysPerRequest is S3's limit for a page of a listing, and for a deletion.
	keysPerRequest = 1000
	// maxPrefixBytes keeps the longest key within S3's 1,024 bytes.
	maxPrefixBytes = 256
)

var addressings = map[string]minio.BucketLookupType{
	"": minio.BucketLookupAuto, "auto": minio.BucketLookupAuto, "path": minio.BucketLookupPath, "host": minio.BucketLookupDNS,
}

// Config describes a store. Endpoint, Bucket and Keys are required.
type Config struct {
	Endpoint    *url.URL
	Bucket      string
	Prefix      string         // without slashes at its ends
	Region      string         // if it is empty, the first call asks the server
	Addressing  string         // auto, path or host
	Authorities *x509.CertPool // nil for the system's
	Keys        Source
}

type store struct {
	client  minio.Core
	keyring *keyring
	bucket  string
	prefix  string // empty, or ends in a slash
	pace
}

// pace says when to try again and when to give up.
type pace struct {
	attempts     int
	backoff      notify.Backoff
	stallTimeout time.Duration
}

// Open returns a store without reaching it.
func Open(cfg Config) (objects.Store, error) {
	return open(cfg, pace{attempts: 6, backoff: notify.Backoff{Min: 200 * time.Millisecond, Max: 4 * time.Second}, stallTimeout: 30 * time.Second})
}

func open(cfg Config, p pace) (objects.Store, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	s := &store{keyring: newKeyring(cfg.Keys), bucket: cfg.Bucket, pace: p}
	if cfg.Prefix != "" {
		s.prefix = cfg.Prefix + "/"
	}
	client, err := minio.New(cfg.Endpoint.Host, &minio.Options{
		Creds: s.keyring.signer, Secure: cfg.Endpoint.Scheme == "https", Region: cfg.Region, BucketLookup: addressings[cfg.Addressing],
		Transport: guard{newTransport(cfg.Authorities), p.stallTimeout}, MaxRetries: 1,
	})
	if err != nil {
		return nil, fmt.Errorf("the S3 endpoint: %w", err)
	}
	client.SetS3EnableDualstack(false) // as in AWS's own clients, whose host names firewalls allow
	s.client.Client = client
	return s, nil
}

func (cfg Config) check() error {
	if err := s3utils.CheckValidBucketName(cfg.Bucket); err != nil {
		return fmt.Errorf("S3 bucket %q: %w", cfg.Bucket, err)
	}
	if s3utils.IsS3ExpressBucket(cfg.Bucket) {
		return fmt.Errorf("%s is a directory bucket, which does not list its keys in order; use a general purpose bucket", cfg.Bucket)
	}
	if len(cfg.Prefix) > maxPrefixBytes {
		return fmt.Errorf("the S3 prefix has %d bytes, and the limit is %d", len(cfg.Prefix), maxPrefixBytes)
	}
	if err := objects.CheckPrefix(cfg.Prefix); err != nil {
		return fmt.Errorf("the S3 prefix: %w", err)
	}
	if cfg.Region != "" && (objects.CheckKey(cfg.Region) != nil || strings.Contains(cfg.Region, "/")) {
		return fmt.Errorf("%q is not the name of an S3 region", cfg.Region)
	}
	if _, ok := addressings[cfg.Addressing]; !ok {
		return fmt.Errorf("S3 addressing is path, host or auto, not %q", cfg.Addressing)
	}
	return nil
}

func (s *store) String() string { return strings.TrimSuffix("s3://"+s.bucket+"/"+s.prefix, "/") }

// Put sends one request with Content-MD5, the checksum that every server knows. That header is
// signed, so the body needs no second hash.
func (s *store) Put(ctx context.Context, key string, data []byte) error {
	if err := cmp.Or(objects.CheckKey(key), objects.CheckSize(key, int64(len(data)))); err != nil {
		return err
	}
	sum := md5.Sum(data)
	return s.retry(ctx, "writing", key, func() error {
		lent := loan.Of(data)
		defer lent.End()
		info, err := s.client.PutObject(ctx, s.bucket, s.prefix+key, lent, int64(len(data)),
			base64.StdEncoding.EncodeToString(sum[:]), "", minio.PutObjectOptions{DisableContentSha256: true})
		if err == nil && info.ETag == "" {
			return errNotS3
		}
		return err
	})
}

func (s *store) Get(ctx context.Context, key string) ([]byte, error) {
	if err := objects.CheckKey(key); err != nil {
		return nil, err
	}
	var data []byte
	err := s.retry(ctx, "reading", key, func() error {
		body, info, _, err := s.client.GetObject(ctx, s.bucket, s.prefix+key, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		if info.Size < 0 {
			data, err = io.ReadAll(body)
			info.Size = int64(len(data))
		} else if info.Size <= objects.MaxBytes {
			data = make([]byte, info.Size)
			_, err = io.ReadFull(body, data)
		}
		if err := objects.CheckSize(key, info.Size); err != nil {
			return final{err}
		}
		return brokenOff(err)
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

func brokenOff(err error) error {
	if err != nil {
		return fmt.Errorf("the reply broke off: %w", err)
	}
	return nil
}

func (s *store) ReadAt(ctx context.Context, key string, into []byte, position int64) error {
	if err := objects.CheckRead(key, into, position); err != nil || len(into) == 0 {
		return err
	}
	wantLast := position + int64(len(into)) - 1
	var opts minio.GetObjectOptions
	if err := opts.SetRange(position, wantLast); err != nil {
		return err
	}
	return s.retry(ctx, "reading", key, func() error {
		body, info, header, err := s.client.GetObject(ctx, s.bucket, s.prefix+key, opts)
		if err != nil {
			return err
		}
		defer body.Close()
		first, last := int64(0), info.Size-1 // a server may answer with the whole object
		if sent := header.Get("Content-Range"); sent != "" {
			if _, err := fmt.Sscanf(sent, "bytes %d-%d/", &first, &last); err != nil {
				return errNotS3
			}
		} else if info.Size < 0 {
			last = wantLast
		}
		switch {
		case last < wantLast:
			return final{io.ErrUnexpectedEOF}
		case first != position:
			return final{fmt.Errorf("the server was asked for bytes from %d, and sent those from %d", position, first)}
		}
		_, err = io.ReadFull(body, into)
		return brokenOff(err)
	})
}

// Delete wants each key confirmed, since minio-go passes over some failures in silence.
func (s *store) Delete(ctx context.Context, keys ...string) error {
	if err := objects.CheckKey(keys...); err != nil {
		return err
	}
	for batch := range slices.Chunk(keys, keysPerRequest) {
		pending := map[string]bool{}
		for _, key := range batch {
			pending[s.prefix+key] = true
		}
		what := batch[0]
		if len(batch) > 1 {
			what += fmt.Sprintf(" and %d more", len(batch)-1)
		}
		if err := s.retry(ctx, "deleting", what, func() error { return s.deletePending(ctx, pending) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) deletePending(ctx context.Context, pending map[string]bool) error {
	var batch []minio.ObjectInfo
	for name := range pending {
		batch = append(batch, minio.ObjectInfo{Key: name})
	}
	results, err := s.client.RemoveObjectsWithIter(ctx, s.bucket, slices.Values(batch), minio.RemoveObjectsOptions{})
	if err != nil {
		return err
	}
	for result := range results {
		if result.Err == nil || minio.ToErrorResponse(result.Err).Code == minio.NoSuchKey {
			delete(pending, result.ObjectName)
		} else if err == nil {
			err = result.Err
		}
	}
	if err == nil && len(pending) > 0 {
		return errors.New("the server did not confirm every deletion")
	}
	return err
}

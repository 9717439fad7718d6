package s3

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// minProgress is the bytes that a request must move within each stall timeout, so that
	// one which trickles ends too.
	minProgress = 32 << 10
	// maxReplyBytes bounds a reply that is not an object. A page of a listing is the largest.
	maxReplyBytes  = 4 << 20
	maxConnections = 64
	dialTimeout    = 10 * time.Second
)

// guard stands between minio-go and the network. That client waits for ever for a body,
// reads replies of any size, and takes any web server's 404 for a missing object and
// its 200 for an empty listing.
type guard struct {
	next         http.RoundTripper
	stallTimeout time.Duration
}

func newTransport(authorities *x509.CertPool) *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:        &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    dialTimeout,
		MaxConnsPerHost:        maxConnections,
		MaxIdleConnsPerHost:    maxConnections,
		IdleConnTimeout:        15 * time.Second,
		MaxResponseHeaderBytes: 64 << 10,
		DisableCompression:     true,
	}
}

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	w := newWatchdog(req.Context(), g.stallTimeout)
	req = req.WithContext(w.ctx)
	if req.Body != nil {
		req.Body = watchedBody{req.Body, w, false}
	}
	resp, err := g.next.RoundTrip(req)
	if err != nil {
		defer w.stop()
		return nil, w.explain(err)
	}
	resp.Body = watchedBody{resp.Body, w, true}
	if req.Method == http.MethodGet && req.URL.RawQuery == "" && (resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusPartialContent) {
		resp.Body = objectBody{io.LimitReader(resp.Body, maxObjectReply), resp.Body}
		return resp, nil
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(reply) > maxReplyBytes:
		return nil, fmt.Errorf("the reply is longer than %d bytes", maxReplyBytes)
	case resp.StatusCode == http.StatusNotFound && !bytes.Contains(reply, []byte("</Error>")),
		resp.StatusCode == http.StatusOK && req.URL.Query().Has("list-type") && !bytes.Contains(reply, []byte("<ListBucketResult")):
		return nil, fmt.Errorf("%w (HTTP status %d)", errNotS3, resp.StatusCode)
	}
	resp.Body = io.NopCloser(bytes.NewReader(reply))
	return resp, nil
}

type objectBody struct {
	io.Reader
	io.Closer
}

// watchdog ends its context when too little has moved for too long.
type watchdog struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	timeout time.Duration
	moved   atomic.Int64
}

func newWatchdog(ctx context.Context, timeout time.Duration) *watchdog {
	w := &watchdog{timeout: timeout}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(timeout, func() { w.cancel(fmt.Errorf("stalled for %v", timeout)) })
	return w
}

func (w *watchdog) progress(n int) {
	if w.moved.Add(int64(n)) >= minProgress {
		w.moved.Store(0)
		w.timer.Reset(w.timeout)
	}
}

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

func (w *watchdog) explain(err error) error {
	if err != nil && err != io.EOF && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

type watchedBody struct {
	body     io.ReadCloser
	watchdog *watchdog
	isReply  bool
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.watchdog.progress(n)
	return n, b.watchdog.explain(err)
}

func (b watchedBody) Close() error {
	if b.isReply {
		defer b.watchdog.stop()
	}
	return b.body.Close()
}

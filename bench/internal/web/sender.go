package web

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/raftwood/raftwood/bench/internal/load"
)

const (
	// A request of this many records, with this many bytes of values, is within the API's limits.
	maxBatchRecords = 10_000
	maxBatchBytes   = 2 << 20

	requestTimeout = 45 * time.Second
)

// posted is a topic that is written through the API.
type posted struct{ topic }

// A sender has one request in flight for each partition, which keeps its records in order.
type sender struct {
	spec    load.Spec
	client  *http.Client
	waiting []chan *load.Burst // by partition
	stop    context.CancelFunc
	posting sync.WaitGroup
}

func (t posted) Sender(ctx context.Context) (load.Sender, error) {
	ctx, stop := context.WithCancel(ctx)
	s := &sender{spec: t.spec, stop: stop, client: &http.Client{
		Transport: &http.Transport{MaxIdleConnsPerHost: t.spec.Partitions}, Timeout: requestTimeout,
	}}
	for partition := range t.spec.Partitions {
		waiting := make(chan *load.Burst, maxBatchRecords)
		s.waiting = append(s.waiting, waiting)
		s.posting.Go(func() { s.run(ctx, t.url("http", partition, "records"), waiting) })
	}
	return s, nil
}

func (s *sender) Send(b *load.Burst) { s.waiting[b.Partition] <- b }

// Close must not overlap with Send.
func (s *sender) Close() {
	s.stop()
	for _, waiting := range s.waiting {
		close(waiting)
	}
	s.posting.Wait()
	s.client.CloseIdleConnections()
}

// run puts all the bursts that wait into one request, as far as they fit.
func (s *sender) run(ctx context.Context, url string, waiting <-chan *load.Burst) {
	most := min(min(s.spec.Batch, maxBatchBytes)/s.spec.Size, maxBatchRecords)
	var body []byte
	value := make([]byte, s.spec.Size)
	for next := <-waiting; next != nil; {
		var bursts []*load.Burst
		body = body[:0]
		for count := 0; next != nil && (count == 0 || count+next.Count <= most); {
			bursts, count, body = append(bursts, next), count+next.Count, appendBurst(body, next, value)
			select {
			case next = <-waiting:
			default:
				next = nil
			}
		}
		err := s.post(ctx, url, body)
		if err != nil {
			body = nil // the transport may still be reading it
		}
		for _, b := range bursts {
			b.Answer(b.Count, err)
		}
		if next == nil {
			next = <-waiting
		}
	}
}

// appendBurst adds a line for each record. value is scratch space of the spec's size.
func appendBurst(body []byte, b *load.Burst, value []byte) []byte {
	for i := range b.Count {
		body = strconv.AppendInt(append(body, `{"partition":`...), int64(b.Partition), 10)
		if key := b.AppendKey(value[:0], i); len(key) > 0 {
			body = appendField(body, "key", key)
		}
		b.Fill(i, value)
		body = append(appendField(body, "value", value), "}\n"...)
	}
	return body
}

func appendField(body []byte, name string, data []byte) []byte {
	body = append(append(append(body, `,"`...), name...), `":{"base64":"`...)
	return append(base64.StdEncoding.AppendEncode(body, data), `"}`...)
}

func (s *sender) post(ctx context.Context, url string, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(io.LimitReader(resp.Body, 500))
		return fmt.Errorf("%s: %s", resp.Status, cause)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

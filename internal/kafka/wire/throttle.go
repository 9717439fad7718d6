package wire

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// A client that is over a quota is told so in its responses, and its next request is held: left
// unread in the socket, where it takes none of the server's memory. Only the hold enforces anything.
const (
	// briefHold is the longest hold of a request that must get through. See isVital.
	briefHold = 10 * time.Millisecond
	// memberHold is the longest hold for CPU time or for a fetch, if a heartbeat or an
	// acknowledgement may be stuck behind it. It is also the most that those quotas tell a client.
	memberHold = time.Second
	// fetchHold is the longest hold of any other fetch, and is under every client's timeout.
	fetchHold = 5 * time.Second
	noLimit   = time.Duration(math.MaxInt64)

	// maxDeparted is how many connections may be held after their client has left.
	maxDeparted = 1024
	// headBytes is how much of a request is looked at before it is held. A client id counts as far as it fits.
	headBytes = 1 << 10
	// producePauses is the first version of Produce whose client pauses by itself (KIP-219).
	producePauses = 6
)

var (
	errHeldLong = errors.New("held for as long as it may be")
	errDeparted = errors.New("it left records unread while over its quota, and too many others had done so")
)

// throttling is what a Mux needs to enforce quotas.
type throttling struct {
	ledger   *quota.Ledger
	meters   sync.Map // stage to *quota.CPUMeter
	departed atomic.Int64
}

// Throttle holds clients to the quotas of ledger.
func (m *Mux) Throttle(ledger *quota.Ledger) { m.throttling = &throttling{ledger: ledger} }

// A stage is a step in serving one API.
type stage struct {
	key  kmsg.Key
	step step
}

type step int8

const (
	reading step = iota
	handling
	sending
)

// A tab is one request's dealings with the quotas. It is nil if the cluster has none.
type tab struct {
	*throttling
	conn     *conn
	client   quota.Client
	key      kmsg.Key
	held     time.Duration
	reserved float64 // bytes charged ahead of a fetch's response
	withheld bool    // the fetch gets no records
}

// isMembership is true of the requests that keep a client in its group.
func isMembership(key kmsg.Key) bool {
	switch key {
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.ConsumerGroupHeartbeat, kmsg.ShareGroupHeartbeat:
		return true
	}
	return false
}

// isVital adds those that queue up ahead of heartbeats or end a lock, and those that it takes to lift a quota.
func isVital(key kmsg.Key) bool {
	switch key {
	case kmsg.OffsetCommit, kmsg.ShareAcknowledge, kmsg.ApiVersions, kmsg.DescribeClientQuotas, kmsg.AlterClientQuotas:
		return true
	}
	return isMembership(key)
}

func isFetch(key kmsg.Key) bool { return key == kmsg.Fetch || key == kmsg.ShareFetch }

// awaitQuotas holds the request whose preamble has been read, until its client's quotas allow it.
func (c *conn) awaitQuotas(p preamble, deadline time.Time) (*tab, error) {
	key, throttling := kmsg.Key(p.key), c.server.mux.Load().throttling
	c.member = c.member || isMembership(key)
	if throttling == nil || !throttling.ledger.Active() || c.login.rights == nil || p.route.sasl != nil {
		return nil, nil
	}
	head, err := c.peek(min(p.size, headBytes), deadline)
	if err != nil {
		return nil, err
	}
	id, unanswered := readHead(p, head)
	c.unanswered = c.unanswered || unanswered
	_, id = access.CutVoucher(strings.TrimSuffix(id, delaymsg.ReaderSuffix))
	t := &tab{throttling: throttling, conn: c, key: key, client: quota.Client{User: cmp.Or(c.login.rights.User, access.Anonymous), ID: id}}

	limit := c.untilDrain()
	if isVital(key) {
		limit = min(limit, briefHold)
	} else if c.member {
		limit = min(limit, memberHold)
	}
	if !t.ledger.Take(t.client, quota.Request, 0) {
		if err := t.hold(quota.Request, 0, limit); err != nil && !errors.Is(err, errHeldLong) {
			return nil, err
		}
	}
	if key == kmsg.Produce {
		err = t.awaitProduce(p)
	} else if isFetch(key) {
		err = t.awaitFetch()
	}
	if err == nil && t.held > 0 && c.login.rights.Lapsed() {
		err = errLapsed
	}
	return t, err
}

// untilDrain returns how long the connection may be held. Writes at acks=0 that were still unread
// when their login expired would be lost, so they are taken in just before. By then, clients have
// stopped sending under that login: they renew after 85% to 98% of it.
func (c *conn) untilDrain() time.Duration {
	if !c.unanswered || c.login.expires.IsZero() {
		return noLimit
	}
	return time.Until(c.login.expires) - max(c.login.lifetime/50, min(c.login.lifetime/2, time.Second))
}

// readHead returns a request's client id, and whether it may be a Produce at acks=0.
func readHead(p preamble, head []byte) (clientID string, unanswered bool) {
	r := kbin.Reader{Src: head[8:]}
	size := max(int(r.Int16()), 0)
	clientID = string(r.Span(min(size, len(r.Src))))
	if p.route.produce == nil {
		return clientID, false
	}
	if req := (kmsg.ProduceRequest{Version: p.version}); req.IsFlexible() {
		skipTags(&r)
		r.UnsafeCompactNullableString() // the transactional id
	} else if p.version >= 3 {
		r.UnsafeNullableString()
	}
	return clientID, r.Int16() == 0
}

// awaitProduce charges before the records are read, so that neither pipelining nor more
// connections get a client any further.
func (t *tab) awaitProduce(p preamble) error {
	if size := float64(p.size); !t.ledger.Take(t.client, quota.Produce, size) {
		err := t.hold(quota.Produce, size, t.conn.untilDrain())
		if errors.Is(err, errHeldLong) {
			// One request can run up as large a debt.
			if t.ledger.Borrow(t.client, quota.Produce, size, maxProduceBytes) {
				return nil
			}
			err = t.hold(quota.Produce, size, noLimit)
		}
		if err != nil {
			return err
		}
	}
	if p.version < producePauses && !t.conn.unanswered && !t.ledger.Take(t.client, quota.Produce, 0) {
		return t.hold(quota.Produce, 0, noLimit) // for its own bytes
	}
	return nil
}

// awaitFetch reserves a whole response for a fetch that has to wait, or else all that wait would
// be let in together.
func (t *tab) awaitFetch() error {
	if t.ledger.Take(t.client, quota.Fetch, 0) {
		return nil
	}
	limit := fetchHold
	if t.conn.member || t.key == kmsg.ShareFetch {
		limit = memberHold
	}
	most := t.maxFetchBytes()
	err := t.hold(quota.Fetch, float64(most), limit-t.held)
	if t.withheld = errors.Is(err, errHeldLong); t.withheld {
		return nil
	}
	t.reserved = float64(most)
	return err
}

// maxFetchBytes is what the client's quota gives in one burst.
func (t *tab) maxFetchBytes() int32 {
	if rate := t.ledger.Rate(t.client, quota.Fetch); rate > 0 {
		return int32(min(rate*quota.Burst.Seconds(), math.MaxInt32))
	}
	return math.MaxInt32
}

// hold waits to be charged an amount, or returns errHeldLong after limit.
func (t *tab) hold(kind quota.Kind, amount float64, limit time.Duration) error {
	if limit <= 0 {
		return errHeldLong
	}
	began := time.Now()
	ctx, end := context.WithCancelCause(t.conn.ctx)
	defer end(nil)
	defer time.AfterFunc(limit, func() { end(errHeldLong) }).Stop()
	go t.watch(ctx, end, kind, t.conn.unanswered)
	err := t.ledger.Wait(ctx, t.client, kind, amount)
	t.held += time.Since(began)
	t.count(kind, began, time.Now())
	return err
}

// watch ends a hold when the client leaves, so that its retries do not queue behind requests that
// it has given up on. A client that awaits no answer has not given up, and its records are still written.
func (t *tab) watch(ctx context.Context, end context.CancelCauseFunc, kind quota.Kind, unanswered bool) {
	for since := time.Now(); notify.Sleep(ctx, hangUpCheck, nil); {
		t.count(kind, since, time.Now())
		if !hungUp(t.conn.socket) {
			continue
		}
		if !unanswered {
			end(io.EOF)
		} else if t.departed.Add(1) > maxDeparted {
			end(errDeparted)
		}
		if <-ctx.Done(); unanswered {
			t.departed.Add(-1)
		}
	}
}

// count notes a time for which the connection is held or told to pause. Where two overlap, it counts once.
func (t *tab) count(kind quota.Kind, from, to time.Time) {
	c := t.conn
	c.mu.Lock()
	added := min(to.Sub(from), to.Sub(c.throttledUntil))
	if added > 0 {
		c.throttledUntil = to
	}
	c.mu.Unlock()
	if added > 0 {
		t.ledger.CountThrottled(t.client, kind, added)
	}
}

// run does one step of the request, and charges its CPU time.
func (t *tab) run(s step, work func()) {
	if t == nil || t.ledger.Rate(t.client, quota.Request) == 0 {
		work()
		return
	}
	meter, ok := t.meters.Load(stage{t.key, s})
	if !ok {
		meter, _ = t.meters.LoadOrStore(stage{t.key, s}, new(quota.CPUMeter))
	}
	t.ledger.Charge(t.client, quota.Request, meter.(*quota.CPUMeter).Run(work))
}

// restrict fits a fetch to its quota. One that was held for it has had its long poll.
func (t *tab) restrict(next *call) {
	if t == nil {
		return
	}
	var maxBytes, maxWait *int32
	switch req := next.request.(type) {
	case *kmsg.FetchRequest:
		maxBytes, maxWait, next.client.OverQuota = &req.MaxBytes, &req.MaxWaitMillis, t.withheld
	case *kmsg.ShareFetchRequest:
		if maxBytes, maxWait = &req.MaxBytes, &req.MaxWaitMillis; t.withheld {
			req.MaxRecords = 0
		}
	default:
		return
	}
	if *maxBytes = min(*maxBytes, t.maxFetchBytes()); t.withheld || t.reserved > 0 {
		*maxWait = 0
	}
}

// stamp puts the throttle time into a response, unless that is a fetch's.
func (t *tab) stamp(body Body) {
	if m, ok := body.(message); t != nil && ok && !isFetch(t.key) {
		if resp, ok := m.response.(kmsg.SetThrottleResponse); ok {
			resp.SetThrottle(t.throttleMillis(m.response))
		}
	}
}

// stampFetch charges for the response to a fetch, whose size is known only once it is encoded.
// Both kinds of response start with their throttle time.
func (t *tab) stampFetch(req kmsg.Request, encoded []byte, size int) {
	if t == nil || !isFetch(t.key) {
		return
	}
	var least int32
	if t.withheld {
		least = 1 // by which alone a client can tell this from offsets that hold no records
	} else {
		t.ledger.Charge(t.client, quota.Fetch, float64(size)-t.reserved)
	}
	binary.BigEndian.PutUint32(encoded, uint32(max(least, t.throttleMillis(req.ResponseKind()))))
}

// throttleMillis is the time for which the client is to pause. For a version from before
// KIP-219, it is the time by which the response was delayed.
func (t *tab) throttleMillis(resp kmsg.Response) int32 {
	if _, pauses := resp.(kmsg.ThrottleResponse).Throttle(); !pauses {
		return ceilMillis(t.held)
	}
	if isVital(t.key) {
		return 0
	}
	kind, delay := quota.Request, min(t.ledger.Delay(t.client, quota.Request), memberHold)
	if t.key == kmsg.Produce {
		if d := t.ledger.Delay(t.client, quota.Produce); d > delay {
			kind, delay = quota.Produce, d
		}
	} else if isFetch(t.key) {
		if d := min(t.ledger.Delay(t.client, quota.Fetch), memberHold); d > delay {
			kind, delay = quota.Fetch, d
		}
	}
	if delay > 0 {
		now := time.Now()
		t.count(kind, now, now.Add(delay))
	}
	return ceilMillis(delay)
}

func ceilMillis(d time.Duration) int32 {
	return int32(min((d + time.Millisecond - 1).Milliseconds(), math.MaxInt32))
}

package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

const (
	// maxJobs bounds what a request takes or settles.
	maxJobs        = 1000
	maxQueueTopics = 32
	// takeWait is the default. It is not 0, since a leader has no jobs until it has loaded the queue.
	takeWait = time.Second
)

// The verdicts on a job.
const (
	accept  = kgo.AckAccept
	release = kgo.AckRelease
	reject  = kgo.AckReject
	renew   = kgo.AckRenew
)

func take(c *call) error {
	queue, topics := c.r.PathValue("queue"), slices.Compact(slices.Sorted(slices.Values(c.list("topic"))))
	if len(topics) == 0 || len(topics) > maxQueueTopics {
		return invalid("name 1 to %d topics that hold the queue's jobs, as in ?topic=emails", maxQueueTopics)
	} else if err := topicname.Check(topics...); err != nil {
		return invalid("%v", err)
	}
	limit, err := c.number("limit", 1, maxJobs)
	if err != nil {
		return err
	}
	wait, err := c.wait(takeWait)
	if err == nil {
		err = c.mayTake(queue, topics)
	}
	if err == nil {
		err = c.awaitQuota(quota.Fetch)
	}
	voucher, unsafe := c.voucher()
	if err = cmp.Or(err, unsafe); err != nil {
		return err
	}
	key := takerKey{keyOf(c.login), voucher, queue, strings.Join(topics, ",")}
	t, letGo, err := c.api.takers.hold(key, func() *taker { return newTaker(c.caller, key, topics) })
	if err != nil {
		return err
	}
	defer letGo()
	h, err := t.await(c.r.Context(), c.caller, limit, wait)
	if err != nil {
		return err
	}
	c.api.cfg.Quotas.Charge(c.payer(), quota.Fetch, float64(max(h.bytes-h.paid, 0)))
	body := []byte(`{"jobs":[`)
	for i, j := range h.jobs {
		body = fmt.Appendf(comma(body, i), `{"receipt":%q,"attempt":%d,"locked_until":%q,"record":%s}`,
			j.receipt, j.attempt, j.until.UTC().Format(recordjson.TimeLayout), j.record)
	}
	replyEncoded(c.w, http.StatusOK, append(body, "]}"...))
	return nil
}

func (c *caller) mayTake(queue string, topics []string) error {
	err := c.may(access.Read, access.Group, queue)
	for _, topic := range topics {
		err = cmp.Or(err, c.rights.Check(access.Read, access.Topic, topic))
	}
	return err
}

// A settlement is a verdict on jobs that one broker has handed out.
type settlement struct {
	User     string         `json:"user"`
	Queue    string         `json:"queue"`
	Verdict  kgo.AckStatus  `json:"verdict"`
	Delay    *time.Duration `json:"delay,omitempty"`
	Error    string         `json:"error,omitempty"`
	Receipts []string       `json:"receipts"`

	unseen bool // nobody has had the jobs, so their release costs no attempt
}

func settleAs(verdict kgo.AckStatus) func(*call) error {
	return func(c *call) error {
		s := settlement{User: c.rights.User, Queue: c.r.PathValue("queue"), Verdict: verdict}
		if err := c.may(access.Read, access.Group, s.Queue); err != nil {
			return err
		}
		byIssuer, err := c.parseSettlement(&s)
		if err != nil {
			return err
		}
		var worst *refusal
		var failed []map[string]any
		settled := 0
		for broker, receipts := range byIssuer {
			s.Receipts = receipts
			reply, err := c.api.ask(c.api.open, broker, question{Settle: &s})
			if err != nil {
				reply.Refusals = slices.Repeat([]*refusal{refusalOf(err)}, len(receipts))
			}
			for i, r := range reply.Refusals {
				if r == nil {
					settled++
					continue
				}
				failed = append(failed, map[string]any{"receipt": receipts[i], "code": codes[r.Status]})
				if worst == nil || r.Status > worst.Status {
					worst = r
				}
			}
		}
		if worst != nil {
			c.fail(worst, map[string]any{"settled": settled, "failed": failed})
		} else {
			reply(c.w, http.StatusOK, map[string]int{"settled": settled})
		}
		return nil
	}
}

// parseSettlement reads the query and the body, either of which may give all.
func (c *call) parseSettlement(s *settlement) (byIssuer map[int32][]string, err error) {
	body, err := c.body()
	if err != nil {
		return nil, err
	}
	given := struct {
		Receipts     []string
		Delay, Error string
	}{Delay: c.query.Get("delay"), Error: c.query.Get("error")}
	if in := json.NewDecoder(bytes.NewReader(body)); in.More() {
		if in.DisallowUnknownFields(); in.Decode(&given) != nil || in.More() {
			return nil, invalid(`expected a body such as {"receipts": ["..."]}, which may also have the strings "delay" and "error"`)
		}
	}
	receipts := slices.Compact(slices.Sorted(slices.Values(append(given.Receipts, c.list("receipt")...))))
	switch s.Error = queuemsg.ErrorText(given.Error); {
	case len(receipts) == 0:
		return nil, invalid(`give a receipt, as ?receipt=... or in a body {"receipts": ["..."]}`)
	case len(receipts) > maxJobs:
		return nil, refuse(http.StatusRequestEntityTooLarge, "the request is over the limit of %d receipts", maxJobs)
	case given.Delay != "" && s.Verdict != release, given.Error != "" && s.Verdict != release && s.Verdict != reject:
		return nil, invalid("only a release takes a delay, and only that and a rejection an error")
	case given.Delay != "":
		delay, err := inspect.ParseDelay(given.Delay)
		if s.Delay = &delay; err != nil {
			return nil, invalid("delay: %v", err)
		} else if delay > queuemsg.MaxDelay {
			return nil, invalid("delay: a job waits for at most %d days", queuemsg.MaxDelay/(24*time.Hour))
		}
	}
	byIssuer = map[int32][]string{}
	for _, receipt := range receipts {
		broker, ok := issuerOf(receipt)
		if !ok || len(receipt) > maxReceiptBytes {
			return nil, invalid("%.50q is not a receipt", receipt)
		}
		byIssuer[broker] = append(byIssuer[broker], receipt)
	}
	return byIssuer, nil
}

var errLockLost = refuse(http.StatusConflict, "the job is not locked under this receipt: it has been settled, or will be delivered again")

// settle returns nil for each receipt whose verdict is stored.
func (a *API) settle(s settlement) []*refusal {
	verdicts, bySession := make([]verdict, len(s.Receipts)), map[*session][]*verdict{}
	var t *taker
	for i, receipt := range s.Receipts {
		verdicts[i] = verdict{settlement: &s, receipt: receipt, err: errLockLost}
		issued := func(t *taker) bool {
			return t != nil && strings.HasPrefix(receipt, t.prefix) && t.key.user == s.User && t.key.queue == s.Queue
		}
		if !issued(t) {
			t, _ = a.takers.find(issued)
		}
		if in := t.sessionOf(receipt); in != nil {
			bySession[in] = append(bySession[in], &verdicts[i])
		}
	}
	for in, its := range bySession {
		in.settle(its)
	}
	refusals := make([]*refusal, len(verdicts))
	for i, v := range verdicts {
		if v.err != nil {
			refusals[i] = refusalOf(v.err)
		}
	}
	return refusals
}

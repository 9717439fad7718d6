package httpapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	// shareTimeout outlasts a broker's wait for acknowledgements to be stored.
	shareTimeout = 6 * time.Second
	// brokenPause keeps a leader that does not answer from slowing every request.
	brokenPause = time.Second
	// recordLimit is the acquire mode that takes no more than was asked for.
	recordLimit = 1
	// noRecord acknowledges an offset that holds none.
	noRecord kgo.AckStatus = 0
)

// A session is a taker's share session with one leader.
type session struct {
	*taker
	leader  int32
	pending []*verdict // guarded by the taker's mu

	requesting iolock.Mutex // held for each request; guards the rest
	epoch      int32
	named      []spot // the partitions that the leader's session has
	lock       time.Duration
	brokenAt   time.Time
}

// A verdict is on its way to a leader, and then has its outcome.
type verdict struct {
	*settlement
	receipt string
	spot    spot
	err     error
}

// ask does not end with a caller's request, since giving up closes the connection.
func (s *session) ask(req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(s.ctx, shareTimeout)
	defer cancel()
	s.epoch = s.epoch%math.MaxInt32 + 1
	resp, err := s.client.Broker(int(s.leader)).Request(ctx, req)
	if err != nil {
		s.brokenAt = time.Now()
	}
	return resp, err
}

// restart gives the session up. The leader frees its jobs when the next one opens, if it has not yet.
func (s *session) restart() {
	s.epoch, s.named = 0, nil
	s.forget(func(l *lock) bool { return l.in == s })
}

// fetch adds to a haul from some partitions, and does not wait for jobs.
func (s *session) fetch(partitions []spot, names map[client.TopicID]string, h *haul) error {
	s.requesting.Lock()
	defer s.requesting.Unlock()
	if time.Since(s.brokenAt) < brokenPause {
		return kerr.BrokerNotAvailable
	}
	reopens := s.epoch > 0
	resp, err := s.acquire(partitions, h.limit-len(h.jobs))
	if err != nil && reopens && passing(err) { // the connection may have been closed while idle
		resp, err = s.acquire(partitions, h.limit-len(h.jobs))
	}
	if err != nil {
		return err
	}
	s.lock, s.brokenAt = time.Duration(resp.AcquisitionLockTimeoutMillis)*time.Millisecond, time.Time{}
	var surplus []*verdict
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if failure := client.Refusal(p.ErrorCode, p.ErrorMessage); failure != nil && !passing(failure) {
				err = failure
			}
			surplus = append(surplus, s.unpack(t.TopicID, names[t.TopicID], p, h)...)
		}
	}
	s.send(surplus)
	return err
}

func (s *session) acquire(partitions []spot, count int) (*kmsg.ShareFetchResponse, error) {
	req := &kmsg.ShareFetchRequest{
		GroupID: &s.key.queue, MemberID: &s.member, ShareSessionEpoch: s.epoch,
		MinBytes: 1, MaxBytes: largePage, MaxRecords: int32(count), BatchSize: int32(count), ShareAcquireMode: recordLimit,
	}
	for _, p := range partitions { // which come by topic
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].TopicID != p.topic {
			req.Topics = append(req.Topics, kmsg.ShareFetchRequestTopic{TopicID: p.topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: p.partition})
	}
	if !slices.Equal(s.named, partitions) {
		for _, p := range s.named {
			if !slices.Contains(partitions, p) {
				req.ForgottenTopicsData = append(req.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: p.topic, Partitions: []int32{p.partition}})
			}
		}
	}
	s.named = partitions
	answer, err := s.ask(req)
	resp, _ := answer.(*kmsg.ShareFetchResponse)
	if err == nil {
		err = client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		s.restart()
	}
	return resp, err
}

// unpack adds a partition's acquired records to a haul. It returns verdicts on the offsets
// that hold no record, and on those for which the haul has no room.
func (s *session) unpack(topic client.TopicID, name string, p kmsg.ShareFetchResponseTopicPartition, h *haul) (surplus []*verdict) {
	if s.leader == s.api.cfg.ID {
		h.paid += len(p.Records)
	}
	absent, unseen := &settlement{Verdict: noRecord}, &settlement{Verdict: release, unseen: true}
	rest, next := p.AcquiredRecords, int64(0)
	// skipTo deals with the acquired offsets below one, and reports whether that one is acquired.
	skipTo := func(offset int64, as *settlement) bool {
		for ; len(rest) > 0; rest = rest[1:] {
			for next = max(next, rest[0].FirstOffset); next <= rest[0].LastOffset; next++ {
				if next >= offset {
					return next == offset
				}
				surplus = append(surplus, &verdict{settlement: as, spot: spot{topic, p.Partition, next}})
			}
		}
		return false
	}
	complete := true
	_, err := client.EachCommitted(&kmsg.FetchResponseTopicPartition{RecordBatches: p.Records}, 0, math.MaxInt64, func(r batch.Record) bool {
		if !skipTo(r.Offset, absent) {
			return len(rest) > 0
		} else if complete = !h.full(); !complete {
			return false
		}
		j := job{attempt: rest[0].DeliveryCount, until: time.Now().Add(s.lock), record: newEntry(name, p.Partition, r).json}
		j.receipt = s.hold(&lock{spot{topic, p.Partition, r.Offset}, s, j.until})
		h.jobs, h.bytes = append(h.jobs, j), h.bytes+len(j.record)
		next++
		return true
	})
	if complete && err == nil {
		unseen = absent
	}
	skipTo(math.MaxInt64, unseen)
	return surplus
}

// settle sets the outcome of each verdict. Those that come during one request share the next.
// Without any, it only keeps the session open.
func (s *session) settle(verdicts []*verdict) {
	s.mu.Lock()
	s.pending = append(s.pending, verdicts...)
	s.mu.Unlock()

	s.requesting.Lock()
	defer s.requesting.Unlock()
	if verdicts == nil && s.epoch > 0 {
		s.acknowledge(nil)
	}
	for due := s.due(); len(due) > 0; due = s.due() {
		s.send(due)
		s.mu.Lock()
		for _, v := range due {
			if l := s.held[v.receipt]; l != nil && v.err == nil && v.Verdict == renew {
				l.until = time.Now().Add(s.lock)
			} else if v.err == nil || errors.Is(v.err, errLockLost) {
				s.drop(v.receipt)
			}
		}
		mine := slices.ContainsFunc(s.pending, func(v *verdict) bool { return len(verdicts) > 0 && v.settlement == verdicts[0].settlement })
		s.mu.Unlock()
		if !mine {
			return
		}
	}
}

// due takes the pending verdicts whose receipts still hold, but for a second one on the same job.
// It needs requesting, under which no job is handed out again.
func (s *session) due() (due []*verdict) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var later []*verdict
	seen := map[string]bool{}
	for _, v := range s.pending {
		if l := s.held[v.receipt]; seen[v.receipt] {
			later = append(later, v)
		} else if l != nil {
			v.spot, seen[v.receipt], due = l.spot, true, append(due, v)
		}
	}
	s.pending = later
	return due
}

// send needs requesting.
func (s *session) send(verdicts []*verdict) {
	if len(verdicts) == 0 {
		return
	}
	slices.SortFunc(verdicts, func(a, b *verdict) int {
		return cmp.Or(slices.Compare(a.spot.topic[:], b.spot.topic[:]), cmp.Compare(a.spot.partition, b.spot.partition), cmp.Compare(a.spot.offset, b.spot.offset))
	})
	s.acknowledge(verdicts)
	// One lock that has run out fails all that are sent with it.
	lost := slices.DeleteFunc(slices.Clone(verdicts), func(v *verdict) bool { return !errors.Is(v.err, errLockLost) })
	if len(lost) > 1 && s.epoch > 0 {
		s.send(lost[:len(lost)/2])
		s.send(lost[len(lost)/2:])
	}
}

// acknowledge makes one request of sorted verdicts.
func (s *session) acknowledge(verdicts []*verdict) {
	req := &kmsg.ShareAcknowledgeRequest{GroupID: &s.key.queue, MemberID: &s.member, ShareSessionEpoch: s.epoch}
	for _, v := range verdicts {
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].TopicID != v.spot.topic {
			req.Topics = append(req.Topics, kmsg.ShareAcknowledgeRequestTopic{TopicID: v.spot.topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		if len(t.Partitions) == 0 || t.Partitions[len(t.Partitions)-1].Partition != v.spot.partition {
			t.Partitions = append(t.Partitions, kmsg.ShareAcknowledgeRequestTopicPartition{Partition: v.spot.partition})
		}
		p := &t.Partitions[len(t.Partitions)-1]
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, v.batch())
		req.IsRenewAck = req.IsRenewAck || v.Verdict == renew
	}
	answer, err := s.ask(req)
	resp, _ := answer.(*kmsg.ShareAcknowledgeResponse)
	if err == nil {
		err = client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	failures := map[spot]error{}
	if err != nil {
		s.restart()
	} else {
		s.lock = cmp.Or(time.Duration(resp.AcquisitionLockTimeoutMillis)*time.Millisecond, s.lock)
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				failures[spot{topic: t.TopicID, partition: p.Partition}] = client.Refusal(p.ErrorCode, p.ErrorMessage)
			}
		}
	}
	for _, v := range verdicts {
		v.err = explainVerdict(cmp.Or(err, failures[spot{topic: v.spot.topic, partition: v.spot.partition}]))
	}
}

func (v *verdict) batch() kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch {
	b := kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{FirstOffset: v.spot.offset, LastOffset: v.spot.offset, AcknowledgeTypes: []int8{int8(v.Verdict)}}
	if v.unseen {
		queuemsg.Unstarted.Put(&b.UnknownTags)
	}
	failure := queuemsg.Failure{Error: v.Error}
	if v.Delay != nil {
		failure.Delay, failure.HasDelay = *v.Delay, true
	}
	failure.Put(&b.UnknownTags)
	return b
}

func explainVerdict(err error) error {
	switch {
	case errors.Is(err, kerr.InvalidRecordState), errors.Is(err, kerr.ShareSessionNotFound):
		return errLockLost
	case err != nil && (passing(err) || client.LockedOut(err)):
		return refuse(http.StatusServiceUnavailable, "it is not known whether this was stored, so the job may be delivered again: %v", err)
	}
	return err
}

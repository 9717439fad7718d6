package dataapi

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/partition"
)

const (
	// maxFetchBytes is Kafka's default. A first batch may exceed any limit.
	maxFetchBytes = 55 << 20
	// Batches stay in the mapping, but each takes heap to describe. These two
	// bound that for a log of tiny batches.
	maxPartitionBytes = 4 << 20
	maxFetchBatches   = 32 << 10
	// maxPooledBatches keeps a rare long list out of the pool.
	maxPooledBatches = 4 << 10
)

// The first version of Fetch with each feature.
const (
	fetchStartOffset  = 5
	fetchStorageError = 6
	fetchSessions     = 7
	fetchZstd         = 10
	fetchReadReplica  = 11
	fetchTopicIDs     = 13
	fetchLeaderHints  = 16
)

var recordsPool = sync.Pool{New: func() any { return new(partition.Records) }}

func recycle(r *partition.Records) {
	r.Release()
	if cap(r.Batches) <= maxPooledBatches {
		recordsPool.Put(r)
	}
}

// fetch is one request, and then its response.
type fetch struct {
	req       *kmsg.FetchRequest
	overQuota bool // it gets no records
	errorCode int16
	sessionID int32 // 0 without a session
	sources   []*source
	racks     *Racks              // nil unless this broker is in the client's rack
	counted   int                 // bytes that the long poll has seen so far
	leaders   []controller.Broker // to which errors point
}

func (b Backend) fetch(ctx context.Context, c wire.Client, req *kmsg.FetchRequest) wire.Body {
	f := &fetch{req: req, overQuota: c.OverQuota}
	if req.SessionEpoch == openingEpoch || req.SessionEpoch == closingEpoch {
		f.serveFull(ctx, b, c)
	} else {
		f.serveIncremental(ctx, b, c)
	}
	for _, s := range f.sources {
		s.countRead(b.Traffic)
		if s.err != nil && req.Version >= fetchLeaderHints {
			s.leader = b.redirect(s.err, c.Listener, s.topic, s.asked.Partition, &f.leaders)
		}
	}
	return f
}

func (f *fetch) serveFull(ctx context.Context, b Backend, c wire.Client) {
	if f.req.SessionID != 0 {
		b.sessions.close(c.Rights.User, f.req.SessionID)
	}
	var sources sourceList
	sources.add(f.req)
	f.serve(ctx, b, c, sources.order)
	if f.req.SessionEpoch != openingEpoch || ctx.Err() != nil { // a client that has left would not learn the id
		return
	}
	if s := b.sessions.open(c.Rights.User, f.req, sources); s != nil {
		defer b.sessions.release(s)
		f.sessionID, f.sources = s.id, s.sources.takeChanges()
	}
}

func (f *fetch) serveIncremental(ctx context.Context, b Backend, c wire.Client) {
	s, err := b.sessions.resume(c.Rights.User, f.req)
	if err != nil {
		f.errorCode = err.Code
	}
	if s == nil {
		return
	}
	defer b.sessions.release(s)
	f.serve(ctx, b, c, s.sources.order)
	f.sessionID, f.sources = s.id, s.sources.takeChanges()
}

func (f *fetch) serve(ctx context.Context, b Backend, c wire.Client, sources []*source) {
	f.sources = sources
	var nearby []int32
	hasRack, local := f.req.Rack != "" && b.Racks != nil, false
	if hasRack {
		nearby, local = b.Racks.within(f.req.Rack, c.Listener)
	}
	if local {
		f.racks = b.Racks
	}
	allFound := f.resolve(b, c)
	if referred := !local && b.Racks.refer(ctx, sources, nearby); allFound && !referred {
		f.await(ctx)
	}
	f.recheck(c.Rights)
	f.read()
	if hasRack {
		for _, s := range sources {
			b.sendBack(s, local)
		}
	}
}

// allowFollowers sets whether this broker may serve the partitions that it follows.
func (f *fetch) allowFollowers() {
	if f.racks == nil {
		return
	}
	informed := f.racks.informed()
	for _, s := range f.sources {
		s.follower = informed
	}
}

// resolve looks up each partition, and the client's right to it.
func (f *fetch) resolve(b Backend, c wire.Client) (allFound bool) {
	allFound = true
	for _, s := range f.sources {
		s.reading = reading{committed: f.req.IsolationLevel == readCommitted, countFrom: s.asked.FetchOffset, offsets: noOffsets}
		s.topic, s.partition, s.err = b.find(s.ref, func(name string) (*partition.Partition, error) {
			return b.shown(c, access.Read, name, s.asked.Partition)
		})
		allFound = allFound && s.err == nil
	}
	return allFound
}

// await returns when there is enough to send, an error to report, or no time left.
func (f *fetch) await(ctx context.Context) {
	if f.req.MaxWaitMillis <= 0 || f.req.MinBytes <= 0 || len(f.sources) == 0 || f.hasEnough() {
		return
	}
	wake := make(chan struct{}, 1)
	for _, s := range f.sources {
		if s.partition != nil {
			s.partition.Watch(wake)
		}
	}
	defer func() {
		for _, s := range f.sources {
			if s.partition != nil {
				s.partition.Unwatch(wake)
			}
		}
	}()
	deadline := time.NewTimer(timeout(f.req.MaxWaitMillis))
	defer deadline.Stop()
	var recheck <-chan time.Time
	if f.racks != nil { // nothing wakes a follower that is cut off
		ticker := time.NewTicker(followerRecheck)
		defer ticker.Stop()
		recheck = ticker.C
	}
	for !f.hasEnough() {
		select {
		case <-wake:
		case <-recheck:
		case <-deadline.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// hasEnough reports whether the fetch's minimum bytes have arrived, counting on from its last call.
// It reads one byte less than is missing, so any record left over shows that there is enough, and
// the usual minimum of one byte reads nothing.
func (f *fetch) hasEnough() bool {
	records := recordsPool.Get().(*partition.Records)
	defer recycle(records)
	f.allowFollowers()
	for _, s := range f.sources {
		if s.partition == nil {
			continue
		}
		missing := min(int(f.req.MinBytes), maxFetchBytes) - f.counted
		ask := s.readRequest(s.countFrom, min(missing-1, maxPartitionBytes))
		// Records in the object store count once they are loaded, which only a read of some brings about.
		ask.AtLeastOne = s.countFrom < s.partition.LocalStart()
		if err := s.partition.Read(ask, records); err != nil || records.More || records.Bytes >= missing {
			return true
		}
		if n := len(records.Batches); n > 0 {
			f.counted += records.Bytes
			s.countFrom = batch.Batch(records.Batches[n-1]).LastOffset() + 1
		}
	}
	return false
}

// read fills the response in order, giving each partition that has
// records an even share of the room that is left, so that a backlog in the first
// cannot shut out the rest.
func (f *fetch) read() {
	f.allowFollowers()
	sharers := 0
	for _, s := range f.sources {
		switch {
		case s.err != nil:
		case s.partition == nil: // no offset is out of range, so that no reader stops
			end := max(s.asked.FetchOffset, 0)
			s.offsets = partition.Offsets{HighWatermark: end, LastStable: end}
		default:
			s.offsets, s.err = s.partition.OffsetsFor(s.readRequest(s.asked.FetchOffset, 0))
			if s.hasRecords() {
				sharers++
			}
		}
	}
	if f.overQuota {
		return
	}
	room, batches := min(max(int(f.req.MaxBytes), 0), maxFetchBytes), 0
	for _, s := range f.sources {
		if s.err != nil || s.partition == nil || s.readFrom != nil || s.asked.FetchOffset == s.offsets.HighWatermark {
			continue
		}
		limit := min(int(s.asked.PartitionMaxBytes), room)
		share := min(limit, room/max(sharers, 1), maxPartitionBytes)
		if s.hasRecords() {
			sharers--
		}
		s.read(share, batches == 0 || limit > 0)
		if s.records == nil {
			continue
		}
		if f.req.Version < fetchZstd {
			s.stopAtZstd()
		}
		// A batch that proves too large uses up room all the same. Otherwise one
		// fetch could read a batch from every partition only to drop it.
		room = max(room-s.records.Bytes, 0)
		if len(s.records.Batches) == 0 || batches > 0 && s.records.Bytes > limit {
			s.release()
		} else if batches += len(s.records.Batches); batches >= maxFetchBatches {
			room = 0
		}
	}
}

func (s *source) hasRecords() bool {
	end := s.offsets.HighWatermark
	if s.committed {
		end = s.offsets.LastStable
	}
	return s.err == nil && s.readFrom == nil && s.asked.FetchOffset < end
}

func (s *source) readRequest(offset int64, maxBytes int) partition.ReadRequest {
	return partition.ReadRequest{
		Epoch: s.asked.CurrentLeaderEpoch, Offset: offset, MaxBytes: maxBytes, Committed: s.committed, Follower: s.follower,
		NoWait: true, // the long poll waits for the object store as for new records, so no partition holds up another
	}
}

func (s *source) read(maxBytes int, atLeastOne bool) {
	s.records = recordsPool.Get().(*partition.Records)
	ask := s.readRequest(s.asked.FetchOffset, maxBytes)
	ask.AtLeastOne = atLeastOne
	s.err = s.partition.Read(ask, s.records)
	s.offsets, s.loading = s.records.Offsets, s.records.Loading != nil
	if s.err != nil {
		s.release()
	}
}

// stopAtZstd keeps the batches that an old client can decode, and gives it an
// error once it has reached one that it cannot.
func (s *source) stopAtZstd() {
	first := slices.IndexFunc(s.records.Batches, isZstd)
	if first < 0 {
		return
	}
	for _, b := range s.records.Batches[first:] {
		s.records.Bytes -= len(b)
	}
	s.records.Batches = slices.Delete(s.records.Batches, first, len(s.records.Batches))
	if first == 0 {
		s.err = kerr.UnsupportedCompressionType
	}
}

func (s *source) release() {
	if s.records != nil {
		recycle(s.records)
		s.records = nil
	}
}

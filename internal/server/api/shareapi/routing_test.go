package shareapi_test

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestHeaders(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	for name, test := range map[string]func(*fixture){
		"a worker is sent only its own":      testOnlyOwnRecordsAreSent,
		"a backlog counts only matches":      testBacklogCountsMatches,
		"bindings change":                    testBindingsChange,
		"transactions":                       testBoundTransactions,
		"bad bindings":                       testBadBindings,
		"retention waits only for matches":   testRetentionWaitsForMatches,
		"only matches are lost":              testOnlyMatchesAreLost,
		"only matches are lost to size":      testOnlyMatchesAreLostToSize,
		"an id is free after its window":     testJobIDWindow,
		"jobs expire":                        testExpiry,
		"expired jobs hold nothing":          testExpiredJobsHoldNothing,
		"a delayed job keeps its headers":    testDelayedJobs,
		"malformed headers":                  testMalformedJobs,
		"a topic can ignore all job headers": testIgnoredJobHeaders,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, cluster))
		})
	}
}

// job takes the names and values of headers.
func job(headers ...string) (r batch.Record) {
	r.Time = time.Now().UnixMilli()
	for pair := range slices.Chunk(headers, 2) {
		r = r.WithHeader(pair[0], []byte(pair[1]))
	}
	return r
}

// routed returns a record for each letter, which is its routing key.
func routed(keys string) (records []batch.Record) {
	for _, key := range keys {
		r := job(routing.KeyHeader, string(key))
		r.Value = bytes.Repeat([]byte{byte(key)}, 200)
		records = append(records, r)
	}
	return records
}

func (f *fixture) tryBatch(index int32, codec batch.Codec, records ...batch.Record) kmsg.ProduceResponseTopicPartition {
	f.Helper()
	b, err := batch.Build(codec, batch.Producer{ID: -1}, records...)
	f.must(err)
	req := &kmsg.ProduceRequest{TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: f.name, TopicID: f.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: b}},
	}}}
	var p kmsg.ProduceResponseTopicPartition
	wait.For(f, "the partition's leader", func() bool {
		leader := f.topic().Partitions[index].Leader
		if _, known := f.topic().Partitions[index]; !known || leader < 0 {
			return false
		}
		p = ask[*kmsg.ProduceResponse](f, f.cl.Broker(int(leader)), req).Topics[0].Partitions[0]
		return !kerr.IsRetriable(kerr.ErrorForCode(p.ErrorCode))
	})
	return p
}

func (f *fixture) sendBatch(records ...batch.Record) {
	f.Helper()
	f.code("producing", f.tryBatch(0, batch.None, records...).ErrorCode, nil)
}

// bind returns once the partition's leader has the bindings, which shows in the lag.
func (f *fixture) bind(bindings string, lag int64) {
	f.Helper()
	f.configure(queuemsg.Bindings, bindings)
	f.awaitLag(lag)
}

func (f *fixture) awaitLag(want int64) {
	f.Helper()
	wait.For(f, fmt.Sprint("a lag of ", want), func() bool { _, lag, counts := f.describe(); return lag == want && counts.Unread == 0 })
}

func testOnlyOwnRecordsAreSent(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	// The last is too large to be sent without its compression.
	mixes := []string{"aab", "ba", "b", "abbba", "aa", strings.Repeat("aaab", 500)}
	for i, keys := range mixes {
		f.code("producing", f.tryBatch(0, batch.Codec((i+4)%5), routed(keys)...).ErrorCode, nil)
	}
	all := strings.Join(mixes, "")
	f.bind("a, topic:other b", int64(strings.Count(all, "a")))
	m, got, sent := f.join(), []byte(strings.Repeat("b", len(all))), 0
	for string(got) != all {
		p := m.fetch(2000, time.Second)
		var acquired int64
		for _, a := range p.AcquiredRecords {
			acquired += a.LastOffset - a.FirstOffset + 1
		}
		records := decode(p)
		for _, r := range records {
			if got[r.Offset] = r.Value[0]; r.Value[0] != 'a' {
				f.Fatalf("offset %d was sent, with %.1s", r.Offset, r.Value)
			}
		}
		if sent += len(p.Records); int(acquired) != len(records) {
			f.Fatalf("%d records were sent for %+v", len(records), p.AcquiredRecords)
		}
	}
	if sent > 300<<10 {
		f.Errorf("%d bytes were sent", sent)
	}
}

func testBacklogCountsMatches(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	for range 10 { // more than one fetch reads, and than one stretch of a tally
		f.sendBatch(routed(strings.Repeat("b", 3000))...)
	}
	f.sendBatch(routed("abbabab")...)
	f.bind("a", 3)
	m := f.join()
	m.expect("30000", "30003", "30005")
	m.ack(nil, kgo.AckAccept, 30003)
	f.awaitLag(2)
	m.ack(nil, kgo.AckAccept, 30000, 30005)
	f.sendBatch(routed("bb")...)
	if _, lag, _ := f.describe(); lag != 0 {
		f.Errorf("the lag is %d", lag)
	}
}

func testBindingsChange(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	f.sendBatch(routed("abacac")...)
	f.bind("a, c", 5)
	m := f.join()
	m.take("0", "2")
	m.ack(nil, kgo.AckRelease, 2)
	f.sendBatch(routed("abbb")...)
	// Offset 1 has been passed over, 0 is locked, and 2 to 5 have been admitted.
	f.bind("b, c", 7)
	m.ack(nil, kgo.AckAccept, 0)
	m.expect("3", "5", "7", "8", "9")
	m.ack(nil, kgo.AckAccept, 3, 5, 7, 8, 9)
	f.awaitLag(0)
}

func testBadBindings(f *fixture) {
	err := client.SetGroupSettings(f.ctx, f.cl, f.name, map[string]*string{queuemsg.Bindings: new("a.#, order*")})
	if err == nil || !strings.Contains(err.Error(), `queue.bindings: binding "order*": * and # stand for whole words`) {
		f.Errorf("got %v", err)
	}
}

// Under read_committed a bound queue meets markers and aborted records between its own.
func testBoundTransactions(f *fixture) {
	f.configure(queuemsg.Isolation, "read_committed", queuemsg.Bindings, "a")
	cl := f.client(kgo.TransactionalID(f.name))
	for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		f.must(cl.BeginTransaction())
		for _, key := range []string{"b", "a"} {
			headers := []kgo.RecordHeader{{Key: routing.KeyHeader, Value: []byte(key)}, {Key: queuemsg.JobID, Value: []byte("x")}}
			f.must(cl.ProduceSync(f.ctx, &kgo.Record{Headers: headers}).FirstErr())
		}
		f.must(cl.EndTransaction(f.ctx, commit))
	}
	f.join().expect("4") // neither a record that does not match nor an aborted one has taken its id
}

func testRetentionWaitsForMatches(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	f.sendBatch(routed("bbbabb")...)
	f.bind("a", 1)
	f.alter(f.name, "retention.ms", "1")
	f.expectStart(0, 3)
	m := f.join()
	m.take("3")
	m.ack(nil, kgo.AckAccept, 3)
	m.close()
	f.expectStart(3, 6)
	if _, _, counts := f.describe(); counts != (queuemsg.Counts{}) {
		f.Errorf("%+v", counts)
	}
}

func (f *fixture) expectLost(start, want int64) {
	f.Helper()
	f.awaitCounts("a loss", func(c queuemsg.Counts) bool { return c.Lost >= want })
	m := f.join()
	m.take(strconv.FormatInt(start, 10))
	m.ack(nil, kgo.AckAccept, start)
	if _, _, counts := f.describe(); counts.Lost != want {
		f.Errorf("%+v, want %d lost", counts, want)
	}
}

func testOnlyMatchesAreLost(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	f.sendBatch(routed("babab")...)
	f.bind("a", 2)
	m := f.join()
	m.take("1", "3")
	m.ack(nil, kgo.AckAccept, 3)
	m.close()
	f.sendBatch(routed("bbabbbab")...)
	f.deleteRecords(10)
	f.expectLost(11, 2)
}

func testOnlyMatchesAreLostToSize(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	f.alter(f.name, "segment.bytes", "1024")
	for range 5 {
		f.sendBatch(routed("abbbbbbbbb")...)
	}
	f.bind("a", 5)
	f.alter(f.name, "retention.bytes", "1")
	start := f.startPast(f.name, 0)
	f.expectLost(start, start/10)
}

func testJobIDWindow(f *fixture) {
	f.configure(queuemsg.JobIDWindow, "1")
	f.sendBatch(job(queuemsg.JobID, "x"))
	m := f.join()
	m.take("0")
	// However short the window, it begins only when the job is finished.
	f.sendBatch(job(queuemsg.JobID, "x"), job())
	m.expect("2")
	m.ack(nil, kgo.AckAccept, 0, 2)
	wait.For(f, "the id to run again", func() bool {
		f.sendBatch(job(queuemsg.JobID, "x"))
		return len(m.fetch(1, 100*time.Millisecond).AcquiredRecords) > 0
	})
}

func TestAJobIDRunsOnceAcrossPartitionsAndRestarts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, brokertest.Start(t))
	_, err := kadm.NewClient(f.cl).CreatePartitions(f.ctx, 1, f.name)
	f.must(err)
	withID := func(id string) batch.Record { return job("X-Job-Id", id) }
	f.code("producing", f.tryBatch(0, batch.Zstd, withID("done"), withID("retried"), withID("done"), withID("held"), job()).ErrorCode, nil)
	m := f.join()
	m.expect("0", "1", "3", "4")
	m.ack(nil, kgo.AckAccept, 0)
	m.ack(nil, kgo.AckRelease, 1)
	f.awaitCounts("the duplicate", func(c queuemsg.Counts) bool { return c.Duplicates == 1 })

	for id := range int32(3) {
		f.must(f.cluster.StopNode(id + 1))
		f.must(f.cluster.StartNode(f.ctx, id+1))
	}
	f.cl = f.client()
	f.code("producing", f.tryBatch(1, batch.None, withID("held"), withID("done"), withID("new"), withID("retried")).ErrorCode, nil)
	// Leaders may still be moving back, so these workers follow them.
	got, worker := map[string]bool{}, f.client(kgo.ShareGroup(f.name), kgo.ConsumeTopics(f.name), kgo.FetchMaxWait(50*time.Millisecond))
	for len(got) < 4 && f.ctx.Err() == nil {
		for r := range worker.PollFetches(f.ctx).RecordsAll() {
			got[fmt.Sprint(r.Partition, "/", r.Offset)] = true
			r.Ack(kgo.AckAccept)
		}
	}
	if !got["0/1"] || !got["0/3"] || !got["0/4"] || !got["1/2"] || len(got) != 4 {
		t.Errorf("got %v", got)
	}
	if _, _, counts := f.describe(); counts.Duplicates != 1 {
		t.Errorf("%+v", counts)
	}
}

func millisFromNow(d time.Duration) string {
	return strconv.FormatInt(time.Now().Add(d).UnixMilli(), 10)
}

func testExpiry(f *fixture) {
	dead := f.name + ".dead"
	f.configure(queuemsg.DeadLetters, dead)
	old := job(queuemsg.TTL, "60000")
	old.Time -= time.Hour.Milliseconds()
	f.sendBatch(
		job(queuemsg.ExpiresAt, millisFromNow(-time.Minute), queuemsg.JobID, "x"),
		job(queuemsg.ExpiresAt, " "+millisFromNow(time.Hour), queuemsg.JobID, "x"),
		old, job(queuemsg.TTL, "3600000"))
	f.join().expect("1", "3")
	f.awaitCounts("the letters", func(c queuemsg.Counts) bool { return c.Dead == 2 && c.Owed == 0 })

	// The letters keep their headers, and a queue on their topic gets them all the same.
	f.must(client.SetGroupSettings(f.ctx, f.cl, dead, map[string]*string{queuemsg.Start: new("earliest")}))
	worker := f.client(kgo.ShareGroup(dead), kgo.ConsumeTopics(dead), kgo.FetchMaxWait(50*time.Millisecond))
	for letters := 0; letters < 2; {
		f.must(f.ctx.Err())
		for r := range worker.PollFetches(f.ctx).RecordsAll() {
			if letters++; !slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == queuemsg.DeadCause && string(h.Value) == "expired" }) {
				f.Errorf("a letter has the headers %q", r.Headers)
			}
		}
	}
}

func testExpiredJobsHoldNothing(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	f.sendBatch(job(queuemsg.TTL, "1"), job(queuemsg.TTL, "1"), job(queuemsg.TTL, "3600000"))
	f.awaitCounts("jobs to die without a worker", func(c queuemsg.Counts) bool { return c.Dead == 2 })
	f.alter(f.name, "retention.ms", "1")
	f.expectStart(0, 2)
	if _, _, counts := f.describe(); counts.Dead != 2 || counts.Lost != 0 {
		f.Errorf("%+v", counts)
	}
}

func testDelayedJobs(f *fixture) {
	stage := func(headers ...kgo.RecordHeader) error {
		r := &kgo.Record{
			Topic: delaymsg.Staging(f.name), Timestamp: time.Now().Add(-time.Hour),
			Headers: append(headers, kgo.RecordHeader{Key: delaymsg.Delay, Value: []byte("1")}),
		}
		return f.client(kgo.AllowAutoTopicCreation()).ProduceSync(f.ctx, r).FirstErr()
	}
	id, ttl := kgo.RecordHeader{Key: queuemsg.JobID, Value: []byte("x")}, kgo.RecordHeader{Key: queuemsg.TTL, Value: []byte("600000")}
	f.must(stage(id, ttl)) // it would have expired, if that counted from its timestamp
	f.must(stage(id))
	f.must(stage())
	f.join().expect("0", "2")
	if err := stage(kgo.RecordHeader{Key: queuemsg.TTL}); err == nil {
		f.Error("a malformed header was staged")
	}
}

func testMalformedJobs(f *fixture) {
	for cause, r := range map[string]batch.Record{
		`x-expires-at must be a time in Unix milliseconds, of 12 to 14 digits, not "soon"`: job(queuemsg.ExpiresAt, "soon"),
		`not "1800000000"`:                              job(queuemsg.ExpiresAt, "1800000000"),
		"x-ttl-ms must be a positive number":            job(queuemsg.TTL, "0"),
		"x-ttl-ms counts from the record's timestamp":   batch.Record{Time: -1}.WithHeader(queuemsg.TTL, []byte("5")),
		"x-job-id must have 1 to 255 bytes, not 0":      job(queuemsg.JobID, ""),
		"not 256; if it is not meant for a queue, set ": job(queuemsg.JobID, strings.Repeat("i", 256)),
	} {
		p := f.tryBatch(0, batch.LZ4, job(), r)
		if f.code(cause, p.ErrorCode, kerr.InvalidRecord); !strings.Contains(*p.ErrorMessage, cause) {
			f.Errorf("got %q, want %q", *p.ErrorMessage, cause)
		}
	}
}

func testIgnoredJobHeaders(f *fixture) {
	f.sendBatch(job(queuemsg.JobID, "x"), job(queuemsg.JobID, "x"), job(queuemsg.ExpiresAt, millisFromNow(-time.Hour)))
	f.alter(f.name, queuemsg.JobHeaders, "ignore")
	wait.For(f, "the setting", func() bool { return f.tryBatch(0, batch.None, job(queuemsg.ExpiresAt, "soon")).ErrorCode == 0 })
	f.join().expect("0", "1", "2", "3")
}

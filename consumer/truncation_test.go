package consumer_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func (f *fixture) store(offset int64, epoch int32) {
	f.Helper()
	offsets := kadm.Offsets{}
	offsets.AddOffset(f.name, 0, offset, epoch)
	f.must(f.admin.CommitAllOffsets(f.ctx, f.name, offsets))
}

// moveTo gives the fixture an empty topic on other brokers, and returns a
// function that writes the next records to it.
func (f *fixture) moveTo(addrs []string) (write func(n int)) {
	cl := brokertest.Client(f.T, addrs, kgo.DefaultProduceTopic(f.name))
	f.brokers, f.admin = addrs, kadm.NewClient(cl)
	brokertest.CreateTopic(f.T, addrs, f.name, 1, nil)
	return func(n int) {
		for range n {
			f.must(cl.ProduceSync(f.ctx, kgo.StringRecord(strconv.Itoa(f.written[0]))).FirstErr())
			f.written[0]++
		}
	}
}

func (f *fixture) expectTruncated(c *consumer.Consumer, from, to int64) {
	f.Helper()
	records, err := c.Poll(f.ctx)
	if truncated, ok := errors.AsType[*consumer.TruncatedError](err); !ok || *truncated != (consumer.TruncatedError{Topic: f.name, From: from, To: to}) {
		f.Fatalf("got %+v and %v, want a truncation from %d to %d", records, err, from, to)
	}
}

func TestGroupGoesOnFromTheTruncation(t *testing.T) {
	f := newFixture(t, 1, 0)
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1})
	write := f.moveTo(cluster.Addrs())
	write(5)
	c := f.open(consumer.Config{})
	f.expect(c, 0, 1, 2, 3, 4)
	f.must(errors.Join(c.Commit(f.ctx), c.Close()))
	epoch := f.stored().LeaderEpoch
	if epoch < 1 {
		t.Fatalf("the committed leader epoch is %d", epoch)
	}

	// As if the group had read three more records, which the next leader lacks.
	f.store(8, epoch)
	f.must(cluster.StopNode(1))
	f.must(cluster.StartNode(f.ctx, 1))
	write(5)
	c = f.open(consumer.Config{})
	f.expectTruncated(c, 8, 5)
	f.expect(c, 5, 6, 7, 8, 9)
}

func TestOffsetBeyondTheEndWithNoEpoch(t *testing.T) {
	f := newFixture(t, 1, 5)
	f.store(8, -1)
	c := f.open(consumer.Config{})
	f.expectTruncated(c, 8, 5)
	f.write(1)
	f.expect(c, 5)
}

func TestEpochThatAToolLeftAtZeroIsNoTruncation(t *testing.T) {
	f := newFixture(t, 1, 5)
	f.store(3, 0)
	f.expect(f.open(consumer.Config{}), 3, 4)
}

func TestNoSkipIsCommittedBeforeItsError(t *testing.T) {
	f := newFixture(t, 2, 4)
	stored, deleted := kadm.Offsets{}, kadm.Offsets{}
	for partition := range int32(2) {
		stored.AddOffset(f.name, partition, 1, -1)
		deleted.AddOffset(f.name, partition, 4, -1)
	}
	f.must(admin.CommitAllOffsets(f.ctx, f.name, stored))
	results, err := admin.DeleteRecords(f.ctx, deleted)
	f.must(errors.Join(err, results.Error()))
	told := map[int32]bool{}
	for range 2 {
		c := f.open(consumer.Config{})
		_, err := c.Poll(f.ctx)
		missed, ok := errors.AsType[*consumer.MissedError](err)
		if !ok || told[missed.Partition] {
			t.Fatalf("got %v after %v", err, told)
		}
		told[missed.Partition] = true
		f.must(c.Close())
	}
}

// relay copies frames, which edit may change in place, until a connection closes.
func relay(from, to net.Conn, edit func(frame []byte)) {
	defer func() { _ = to.Close() }()
	for {
		var size uint32
		if binary.Read(from, binary.BigEndian, &size) != nil {
			return
		}
		frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+size), size)[:4+size]
		if _, err := io.ReadFull(from, frame[4:]); err != nil {
			return
		}
		edit(frame[4:])
		if _, err := to.Write(frame); err != nil {
			return
		}
	}
}

// startMisleadingProxy starts a broker behind a proxy. When mislead is set, the
// next fetch clears it and asks for an offset that is out of range.
func startMisleadingProxy(f *fixture, mislead *atomic.Bool) (addr string) {
	target := brokertest.StartWith(f.T, broker.ClusterConfig{Size: 1}).Addrs()[0]
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.Cleanup(func() { _ = listener.Close() })
	addr = listener.Addr().String()
	onWire := func(addr string) []byte {
		return binary.BigEndian.AppendUint32([]byte("127.0.0.1"), uint32(netip.MustParseAddrPort(addr).Port()))
	}
	advertiseProxy := func(frame []byte) { copy(frame, bytes.ReplaceAll(frame, onWire(target), onWire(addr))) }
	moveFetch := func(frame []byte) {
		if kmsg.Key(binary.BigEndian.Uint16(frame)) != kmsg.Fetch {
			return
		}
		// The header ends with the client id and an empty list of tags.
		body := frame[10+binary.BigEndian.Uint16(frame[8:])+1:]
		req := kmsg.FetchRequest{Version: int16(binary.BigEndian.Uint16(frame[2:]))}
		if req.ReadFrom(body) != nil {
			return
		}
		// A session would keep the wrong offset for good, and leave it out of idle fetches.
		req.SessionEpoch = -1
		if len(req.Topics) > 0 && mislead.Swap(false) {
			req.Topics[0].Partitions[0].FetchOffset += 1000
		}
		copy(body, req.AppendTo(nil))
	}
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			if callee, err := net.Dial("tcp", target); err == nil {
				go relay(caller, callee, moveFetch)
				go relay(callee, caller, advertiseProxy)
			}
		}
	}()
	return addr
}

func TestFetchThatIsOutOfRangeForAMomentMovesNothing(t *testing.T) {
	inBothModes(t, 0, func(f *fixture, cfg consumer.Config) {
		var mislead atomic.Bool
		write := f.moveTo([]string{startMisleadingProxy(f, &mislead)})
		write(5)
		c := f.open(cfg)
		f.expect(c, 0, 1, 2, 3, 4)
		mislead.Store(true)
		wait.For(f.T, "a fetch out of range", func() bool { return !mislead.Load() })
		write(1)
		f.expect(c, 5)
	})
}

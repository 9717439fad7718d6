package txnapi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// marker names partition 0 alone.
func (s *session) marker(epoch int16, commit bool) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Version: s.version(1, 2), Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: s.ID, ProducerEpoch: epoch, Committed: commit,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: s.name, Partitions: []int32{0}}},
	}}}
}

func markerCode(resp *kmsg.WriteTxnMarkersResponse) int16 {
	return resp.Markers[0].Topics[0].Partitions[0].ErrorCode
}

func (s *session) mark(epoch int16, commit bool) int16 {
	return markerCode(wiretest.Ask[*kmsg.WriteTxnMarkersResponse](s.conn, s.marker(epoch, commit)))
}

func TestAnOperatorAbortsTheWholeTransaction(t *testing.T) {
	inBothProtocols(t, func(s *session) {
		s.want(s.mark(s.Epoch, false), kerr.InvalidTxnState)
		s.write("doomed")
		s.want(s.mark(s.Epoch, true), kerr.InvalidRequest)
		s.want(s.mark(s.Epoch+1, false), kerr.InvalidProducerEpoch)
		if stable := s.offset(-1, 1); stable != 0 {
			s.Fatalf("a refused marker moved the last stable offset to %d", stable)
		}
		s.want(s.mark(s.Epoch, false), nil)
		if stable := s.offset(-1, 1); stable != 2 {
			s.Fatalf("after the abort the last stable offset is %d", stable)
		}
		s.want(s.end(true), kerr.ProducerFenced)
		s.start(60_000)
		s.write("next")
		s.want(s.end(true), nil)
		s.awaitState("CompleteCommit")
		s.wantCommitted("next")
	})
}

func TestAnAbortThatRacesACommitWinsOrIsRefused(t *testing.T) {
	inBothProtocols(t, func(s *session) {
		operator := wiretest.Dial(s, addrs[0])
		var committed []string
		for i := range 20 {
			s.write(fmt.Sprint(i))
			abort := s.marker(s.Epoch, false)
			operator.Send(abort)
			for range i { // gives the abort more and more of a start
				s.describe()
			}
			if s.end(true) == 0 {
				committed = append(committed, fmt.Sprint(i))
				s.want(markerCode(wiretest.Receive[*kmsg.WriteTxnMarkersResponse](operator, abort)), kerr.InvalidTxnState)
			} else {
				s.want(markerCode(wiretest.Receive[*kmsg.WriteTxnMarkersResponse](operator, abort)), nil)
			}
			s.start(60_000)
			s.wantCommitted(committed...)
		}
	})
}

func TestAHangingTransactionIsAborted(t *testing.T) {
	t.Parallel()
	t.Run("of an unknown producer", func(t *testing.T) { testHanging(t, false) })
	t.Run("of a producer that goes on", func(t *testing.T) { testHanging(t, true) })
}

func testHanging(t *testing.T, known bool) {
	t.Parallel()
	dir, backup := t.TempDir(), t.TempDir()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, Dir: dir})
	s := &session{T: t, conn: wiretest.Dial(t, cluster.Addrs()[0]), name: "hanging", v2: true}
	brokertest.CreateTopic(t, cluster.Addrs(), s.name, 2, nil)
	shards, err := filepath.Glob(filepath.Join(dir, "*", "*", "__transaction_state-*"))
	if err != nil || len(shards) == 0 {
		t.Fatalf("found shards %q: %v", shards, err)
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	restart := func(meanwhile func(shard, saved string)) {
		must(cluster.StopNode(1))
		for _, shard := range shards {
			meanwhile(shard, filepath.Join(backup, filepath.Base(shard)))
		}
		must(cluster.StartNode(t.Context(), 1))
		s.conn = wiretest.Dial(t, cluster.Addrs()[0])
		wait.For(t, "a leader", func() bool { return s.offset(-1, 0) >= 0 })
	}
	if known {
		s.start(60_000)
	}
	restart(func(shard, saved string) { must(os.CopyFS(saved, os.DirFS(shard))) })
	if known {
		s.awaitState("Empty")
	} else {
		s.start(60_000)
	}
	s.write("forgotten")
	restart(func(shard, saved string) { // the coordinators alone go back in time
		must(os.RemoveAll(shard))
		must(os.CopyFS(shard, os.DirFS(saved)))
	})
	refusal := kerr.InvalidProducerIDMapping
	if known {
		s.awaitState("Empty")
		s.want(s.add(3, s.name, 1)[0], nil)
		refusal = kerr.ProducerFenced
	} else {
		wait.For(t, "the coordinator to have forgotten", func() bool { return s.describe().ErrorCode == kerr.TransactionalIDNotFound.Code })
	}

	s.want(s.mark(s.Epoch, false), nil)
	if stable := s.offset(-1, 1); stable != 2 {
		t.Fatalf("the last stable offset is %d", stable)
	}
	s.want(s.end(true), refusal)
	s.wantCommitted()
}

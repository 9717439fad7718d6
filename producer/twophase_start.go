package producer

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
)

// A twoPhaseStart takes a transactional id with InitProducerId 6, and hands it over to kgo.
//
// kgo has no such request, and cannot be given a producer id. Its first InitProducerId would come
// from a new producer, and so turn two-phase commit off, and abort what a successor has prepared.
// So we write our id and epoch into that request, which then only asks for our next epoch.
type twoPhaseStart struct {
	id       string
	producer atomic.Pointer[identity]
}

type identity struct {
	id    int64
	epoch int16
}

// encode returns the end of kgo's InitProducerId.
func (i identity) encode(version int16) []byte {
	return append(kbin.AppendInt16(kbin.AppendInt64(nil, i.id), i.epoch), afterEpoch[version]...)
}

// options returns those for a client that dials as cl does.
func (s *twoPhaseStart) options(cl *kgo.Client) []kgo.Opt {
	dial := cl.OptValue(kgo.Dialer).(func(context.Context, string, string) (net.Conn, error))
	versions := client.OwnVersions()
	versions.SetMaxKeyVersion(kmsg.InitProducerID.Int16(), txnmsg.TwoPhaseVersion)
	// dial already does any TLS, and kgo refuses to have both options.
	return []kgo.Opt{kgo.MaxVersions(versions), kgo.DialTLSConfig(nil), kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return handoverConn{conn, s}, nil
	})}
}

type handoverConn struct {
	net.Conn
	start *twoPhaseStart
}

// afterEpoch has the end of kgo's InitProducerId by version: no tags, and before them in version 6,
// which a later kgo may send, two flags that are off.
var afterEpoch = map[int16][]byte{5: {0}, txnmsg.TwoPhaseVersion: {0, 0, 0}}

// Write relies on kgo to pass one whole request.
func (c handoverConn) Write(request []byte) (int, error) {
	header := kbin.Reader{Src: request}
	_, key, version := header.Int32(), header.Int16(), header.Int16()
	if key != kmsg.InitProducerID.Int16() || afterEpoch[version] == nil {
		return c.Conn.Write(request)
	}
	if start, anew := bytes.CutSuffix(request, identity{-1, -1}.encode(version)); anew {
		own := c.start.producer.Load()
		if own == nil {
			return 0, errIncomplete
		}
		request = slices.Concat(start, own.encode(version))
	}
	return c.Conn.Write(request)
}

// take fences earlier producers, and returns what they left.
func (s *twoPhaseStart) take(ctx context.Context, cl *kgo.Client) (*inDoubt, error) {
	var resp *txnmsg.InitResponse
	if err := client.Retry(ctx, coordinatorBusy, func() (err error) { resp, err = s.init(ctx, cl); return err }); err != nil {
		return nil, err
	}
	own := identity{resp.ProducerID, resp.ProducerEpoch}
	d := &inDoubt{end: func(ctx context.Context, commit kgo.TransactionEndTry) error {
		if resp.OngoingID < 0 {
			s.producer.Store(&own)
			return nil
		}
		return client.Retry(ctx, coordinatorBusy, func() error {
			req := kmsg.EndTxnRequest{TransactionalID: s.id, ProducerID: own.id, ProducerEpoch: own.epoch, Commit: bool(commit)}
			ended, err := req.RequestWith(ctx, cl)
			if err != nil {
				return err
			}
			if ended.ErrorCode == 0 {
				s.producer.Store(&identity{ended.ProducerID, ended.ProducerEpoch})
			}
			return kerr.ErrorForCode(ended.ErrorCode)
		})
	}}
	if resp.OngoingID >= 0 {
		d.token = txnmsg.Token(resp.OngoingID, resp.OngoingEpoch)
	}
	d.forcedCommit, _ = txnmsg.ForcedCommit.Get(&resp.UnknownTags)
	d.forcedAbort, _ = txnmsg.ForcedAbort.Get(&resp.UnknownTags)
	return d, nil
}

func coordinatorBusy(err error) bool {
	return client.Transient(err) || errors.Is(err, kerr.ConcurrentTransactions)
}

var errNoTwoPhase = kafkaerr.New(kerr.UnsupportedVersion, "the coordinator has no two-phase commit (InitProducerId 6): finish upgrading all brokers")

// init finds the coordinator itself, since kgo routes only kmsg's requests.
func (s *twoPhaseStart) init(ctx context.Context, cl *kgo.Client) (*txnmsg.InitResponse, error) {
	const ofTransactions = 1
	found, err := (&kmsg.FindCoordinatorRequest{CoordinatorType: ofTransactions, CoordinatorKey: s.id}).RequestWith(ctx, cl)
	if err == nil {
		err = kerr.ErrorForCode(found.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	coordinator := cl.Broker(int(found.NodeID))
	ask := kmsg.NewPtrApiVersionsRequest()
	ask.ClientSoftwareName, ask.ClientSoftwareVersion = "raftwood", "sdk"
	versions, err := ask.RequestWith(ctx, coordinator)
	if err == nil {
		err = kerr.ErrorForCode(versions.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	req := &txnmsg.InitRequest{InitProducerIDRequest: kmsg.NewInitProducerIDRequest(), Enable2PC: true, KeepPrepared: true}
	req.TransactionalID = &s.id
	if !slices.ContainsFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return k.ApiKey == req.Key() && k.MaxVersion >= txnmsg.TwoPhaseVersion
	}) {
		return nil, errNoTwoPhase
	}
	answer, err := coordinator.Request(ctx, req)
	if err != nil {
		return nil, err
	}
	resp := answer.(*txnmsg.InitResponse)
	return resp, txnmsg.Error(resp.ErrorCode, &resp.UnknownTags)
}

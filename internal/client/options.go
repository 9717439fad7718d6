package client

import (
	"errors"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// ProduceOptions returns the options of a producer that keeps order within a
// partition at the given acks (0, 1 or -1 for all), and whose records fail when
// their context ends.
func ProduceOptions(acks int16) []kgo.Opt {
	opts := []kgo.Opt{
		kgo.ProduceRequestTimeout(produceTimeout),
		kgo.RequestTimeoutOverhead(5 * time.Second),
	}
	if acks == -1 {
		return append(opts, kgo.RequiredAcks(kgo.AllISRAcks()), kgo.AllowIdempotentProduceCancellation())
	}
	// Without sequence numbers, only a single request in flight keeps a retry
	// from being overtaken.
	opts = append(opts, kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(1))
	if acks == 0 {
		return append(opts, kgo.RequiredAcks(kgo.NoAck()))
	}
	return append(opts, kgo.RequiredAcks(kgo.LeaderAck()))
}

// ConsumeOptions returns the options of a consumer that reports an offset out
// of range instead of skipping over it.
func ConsumeOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	}
}

// TopicsByName keeps topic ids from kgo, which would refuse for good to use a
// topic that is deleted and made again. Its own way back, a purge, restarts
// sequence numbers, so one purge too many has a broker drop records as retries.
// It includes OwnRequests.
func TopicsByName() kgo.Opt {
	const lastWithoutIDs = 9
	versions := OwnVersions()
	versions.SetMaxKeyVersion(kmsg.Metadata.Int16(), lastWithoutIDs)
	return kgo.MaxVersions(versions)
}

// Raftwood's own requests have keys in this range, and all have version 0. Naming each would link
// the messages of backups into the SDK.
const firstOwnKey, lastOwnKey = 21000, 21049

// OwnRequests lets kgo send Raftwood's own requests.
func OwnRequests() kgo.Opt { return kgo.MaxVersions(OwnVersions()) }

// OwnVersions returns the list behind OwnRequests, for a caller to narrow.
func OwnVersions() *kversion.Versions {
	versions := kversion.Stable()
	for key := int16(firstOwnKey); key <= lastOwnKey; key++ {
		versions.SetMaxKeyVersion(key, 0)
	}
	return versions
}

// Transient reports whether err is what a restart or an election causes, so
// that the same request may succeed later.
func Transient(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return (network || kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err)) && !Denied(err)
}

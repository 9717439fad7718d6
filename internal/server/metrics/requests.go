package metrics

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// requests counts by API key and by error code. Both are bounded, since only
// the broker's own handlers give rise to them.
type requests struct {
	timers sync.Map // key to *timer
	errors sync.Map // failure to *atomic.Uint64
}

type failure struct{ key, code int16 }

// entry returns the value of key in m, which it makes if need be.
func entry[V any, K comparable](m *sync.Map, key K) *V {
	value, ok := m.Load(key)
	if !ok {
		value, _ = m.LoadOrStore(key, new(V))
	}
	return value.(*V)
}

// Answered is a wire.Meter.
func (m *Meter) Answered(request kmsg.Request, answer any, took time.Duration) {
	entry[timer](&m.requests.timers, request.Key()).add(1, took)
	if code := errorCode(answer); code != 0 {
		entry[atomic.Uint64](&m.requests.errors, failure{request.Key(), code}).Add(1)
	} else if produce, ok := request.(*kmsg.ProduceRequest); ok && produce.Acks == -1 {
		m.commits.add(1, took)
	}
}

func (r *requests) eachAPI(yield func(key int16, took clustermsg.Histogram) bool) {
	r.timers.Range(func(key, t any) bool { return yield(key.(int16), t.(*timer).read()) })
}

func (r *requests) eachFailure(yield func(failure, uint64) bool) {
	r.errors.Range(func(f, n any) bool { return yield(f.(failure), n.(*atomic.Uint64).Load()) })
}

func apiName(key int16) string {
	switch key {
	case delaymsg.Key:
		return "Delays"
	case queuemsg.RedriveKey:
		return "Redrive"
	case backupmsg.PinKey:
		return "BackupPin"
	case backupmsg.ExportKey:
		return "BackupExport"
	case backupmsg.LoadKey:
		return "RestoreLoad"
	case statemsg.HoldKey:
		return "HoldTransactions"
	case statemsg.ExportKey:
		return "ExportState"
	case statemsg.ImportKey:
		return "ImportState"
	case clustermsg.LayoutKey:
		return "Layout"
	case clustermsg.DecommissionKey:
		return "Decommission"
	case clustermsg.RecoverKey:
		return "Recover"
	case clustermsg.ReclaimKey:
		return "Reclaim"
	}
	return kmsg.NameForKey(key)
}

// Package backupapi answers Raftwood's own requests for backing a cluster up and restoring it.
package backupapi

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/partition"
)

const (
	// exportBytes is the most that one response holds, unless a single batch is larger.
	exportBytes = 2 << 20
	// maxExports is how many responses are made at once, each of which copies its batches twice.
	maxExports = 4
	// maxCuts is how many partitions of one request confirm their leadership at once.
	maxCuts = 64
	// commitTimeout bounds a request's waits for replicas, and is below the clients' own timeout.
	commitTimeout = 5 * time.Second
)

// Lookup returns the local replica of a partition, or an error for the client. The queue is nil unless
// it is a staging partition.
type Lookup func(topicID [16]byte, index int32) (*partition.Partition, *delayq.Queue, error)

// Backend is what the handlers of records need from a broker.
type Backend struct {
	// Serving refuses a topic that is being restored, and Restoring any other.
	Serving, Restoring Lookup
	FeatureLevel       func() formats.Level
	// SyncMetadata returns once the lookups know all that the controller had decided before the call.
	SyncMetadata func(context.Context) error
}

type recordsHandler struct {
	Backend
	exports *semaphore.Weighted
}

// Register adds the handlers that pin, export and load the records of partitions.
func Register(m *wire.Mux, b Backend) {
	h := recordsHandler{b, semaphore.NewWeighted(maxExports)}
	wire.Handle(m, 0, 0, func(ctx context.Context, _ wire.Client, req *backupmsg.PinRequest) kmsg.Response {
		pinned, err := h.pinAll(ctx, req)
		return &backupmsg.PinResponse{Result: backupmsg.ResultOf(err), Partitions: pinned}
	})
	wire.Handle(m, 0, 0, func(ctx context.Context, _ wire.Client, req *backupmsg.ExportRequest) kmsg.Response {
		resp, err := h.export(ctx, req)
		if loss, lost := errors.AsType[backupmsg.Loss](err); lost {
			return &backupmsg.ExportResponse{Loss: loss}
		} else if err != nil {
			return &backupmsg.ExportResponse{Result: backupmsg.ResultOf(err)}
		}
		return resp
	})
	wire.Handle(m, 0, 0, func(ctx context.Context, _ wire.Client, req *backupmsg.LoadRequest) kmsg.Response {
		resp, err := h.load(ctx, req)
		if err != nil {
			return &backupmsg.LoadResponse{Result: backupmsg.ResultOf(err)}
		}
		return resp
	})
}

func (h recordsHandler) find(in Lookup, id backupmsg.PartitionID) (*partition.Partition, *delayq.Queue, error) {
	if err := kafkaerr.RequireLevel(h.FeatureLevel(), formats.Level2, "a backup or restore"); err != nil {
		return nil, nil, err
	}
	return in(id.TopicID, id.Partition)
}

func (h recordsHandler) pinAll(ctx context.Context, req *backupmsg.PinRequest) ([]backupmsg.Pinned, error) {
	if len(req.Pins) > backupmsg.MaxPins || req.LifeMillis < 0 || req.LifeMillis > backupmsg.MaxPinLife.Milliseconds() || req.Cut && req.LifeMillis == 0 {
		return nil, kafkaerr.New(kerr.InvalidRequest, "a request pins up to %d partitions for up to %v, and a cut needs a pin", backupmsg.MaxPins, backupmsg.MaxPinLife)
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	pinned := make([]backupmsg.Pinned, len(req.Pins))
	var work errgroup.Group
	work.SetLimit(maxCuts)
	for i, pin := range req.Pins {
		work.Go(func() error {
			view, err := h.pin(ctx, req, pin)
			pinned[i] = backupmsg.Pinned{Result: backupmsg.ResultOf(err), View: view}
			return nil
		})
	}
	return pinned, work.Wait()
}

func (h recordsHandler) pin(ctx context.Context, req *backupmsg.PinRequest, pin backupmsg.Pin) (backupmsg.View, error) {
	p, q, err := h.find(h.Serving, pin.PartitionID)
	if err == nil {
		err = p.Pin(req.Owner, pin.Keep, time.Duration(req.LifeMillis)*time.Millisecond)
	}
	switch {
	case err != nil:
		return backupmsg.View{}, err
	case !req.Cut:
		return p.View()
	case q != nil:
		return q.Cut(ctx, req.Owner)
	}
	return p.Cut(ctx)
}

func (h recordsHandler) export(ctx context.Context, req *backupmsg.ExportRequest) (*backupmsg.ExportResponse, error) {
	p, q, err := h.find(h.Serving, req.PartitionID)
	if err != nil {
		return nil, err
	}
	if req.From < 0 || req.From > req.View.End || req.After != nil && (req.After.Offset < 0 || req.After.Offset >= req.From) {
		return nil, kafkaerr.New(kerr.InvalidRequest, "an export from offset %d is outside its view, or not after its anchor", req.From)
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if err := h.exports.Acquire(ctx, 1); err != nil {
		return nil, kafkaerr.New(kerr.RequestTimedOut, "the broker is busy with other backups")
	}
	defer h.exports.Release(1)
	resp := new(backupmsg.ExportResponse)
	add := func(e backupmsg.Entry) error {
		resp.Entries = resp.Entries.Append(e)
		return nil
	}
	if q != nil {
		resp.Next, resp.Delays, err = q.Export(ctx, req, exportBytes, add)
	} else {
		resp.Next, err = p.Export(req.View, req.From, req.After, exportBytes, add)
	}
	return resp, err
}

func (h recordsHandler) load(ctx context.Context, req *backupmsg.LoadRequest) (*backupmsg.LoadResponse, error) {
	p, q, err := h.find(h.Restoring, req.PartitionID)
	if err != nil {
		return nil, err
	}
	loader, err := p.Loader()
	if err != nil {
		return nil, err
	}
	if next := loader.Next(); next < req.From {
		return &backupmsg.LoadResponse{Next: next}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if req.Finish != nil {
		// Another run may have opened the topic, and an earlier leader taken writes, before this broker
		// has heard of it. A finish would then abort clients' transactions.
		if err = h.SyncMetadata(ctx); err == nil {
			_, _, err = h.find(h.Restoring, req.PartitionID)
		}
		if err != nil {
			return nil, err
		}
	}
	if q != nil {
		err = q.Load(ctx, loader, req.Entries, req.NamedFrom)
	} else {
		err = loader.Append(ctx, req.Entries, nil)
	}
	if f := req.Finish; err == nil && f != nil {
		if q != nil {
			err = q.ResumeSchedules(ctx, loader, f.Schedules)
		}
		if err == nil {
			err = loader.Finish(ctx, f.Start, f.End)
		}
	}
	return &backupmsg.LoadResponse{Next: loader.Next(), Finished: req.Finish != nil}, err
}

package zeromq

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

const (
	// workGroupPrefix and a topic name the group that keeps a dealer's position.
	workGroupPrefix = "zmq-work."

	// workBatch is how many records one commit covers, and so a crash can lose.
	workBatch = 1000

	errorPause = time.Second

	// probeTimeout outlasts an election.
	probeTimeout = 3 * time.Second
)

// A dealer gives each record of a topic to one PULL peer. It commits a record
// before it sends it, so none arrives twice, whatever fails.
//
// It is in the group only while it has workers, so that other gateways get the
// partitions meanwhile.
type dealer struct {
	*workers
	g       *Gateway
	stop    context.CancelFunc
	running sync.WaitGroup
}

func startDealer(g *Gateway, topic string) *dealer {
	lifetime, stop := context.WithCancel(context.Background())
	d := &dealer{workers: newWorkers(g.tally, topic), g: g, stop: stop}
	d.running.Go(func() {
		for lifetime.Err() == nil {
			hasWorkers, release := d.await(lifetime)
			if hasWorkers.Err() == nil {
				if err := d.deal(lifetime, hasWorkers); err != nil && !errors.Is(err, context.Canceled) {
					d.report(err)
					notify.Sleep(lifetime, errorPause, nil)
				}
			}
			release()
		}
	})
	return d
}

func (d *dealer) report(err error) {
	d.g.tally.unreadable.add(1, "endpoint", "work", "topic", d.topic, "cause", err)
}

func (d *dealer) group() string { return workGroupPrefix + d.topic }

// deal reads and hands out records until hasWorkers ends, which it does at the latest with
// lifetime.
func (d *dealer) deal(lifetime, hasWorkers context.Context) error {
	h, err := joinGroup(hasWorkers, d.g.cfg, d.topic, d.group(), clusterTimeout)
	if err != nil {
		return err
	}
	var doubted []consumer.Record
	for hasWorkers.Err() == nil && len(doubted) == 0 {
		records, err := h.draw(hasWorkers)
		if err == nil {
			doubted, err = d.commitAndDeal(lifetime, hasWorkers, h, records)
		}
		if err != nil && hasWorkers.Err() == nil {
			d.report(err)
			notify.Sleep(hasWorkers, errorPause, nil)
		}
	}
	err = h.Close()
	d.countSkipped(lifetime, doubted)
	return err
}

// commitAndDeal commits the records and deals them, or else puts them back. It returns those
// that it has not dealt, though the group's position may be beyond them.
func (d *dealer) commitAndDeal(lifetime, hasWorkers context.Context, h *dealerConsumer, records []consumer.Record) (doubted []consumer.Record, err error) {
	err = h.commit(lifetime, d.report)
	records, doubted = h.split(records)
	if err == nil {
		for len(records) > 0 && d.give(hasWorkers, d.delivery(records[0])) {
			d.g.tally.dealt.Add(1)
			records = records[1:]
		}
		// What cannot go back is ours alone, and waits for the next worker.
		var stranded []consumer.Record
		if records, stranded = h.split(records); len(records) > 0 && lifetime.Err() == nil && !d.groupAnswers() {
			records, stranded = nil, append(stranded, records...)
		}
		for _, r := range stranded {
			d.keep(d.delivery(r))
			d.g.tally.dealt.Add(1)
		}
	}
	failed, cause := h.putBack(context.WithoutCancel(lifetime), records)
	return append(doubted, failed...), errors.Join(err, cause)
}

func (d *dealer) delivery(r consumer.Record) *delivery { return newDelivery(d.topic, r.Key, r.Value) }

// groupAnswers is asked before records are put back. Once that has been tried, they
// cannot be dealt from here, since a commit that fails may have been stored.
func (d *dealer) groupAnswers() bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	_, err := d.positions(ctx)
	return err == nil
}

// positions returns the group's offsets, and waits through an outage for them.
func (d *dealer) positions(ctx context.Context) (offsets kadm.OffsetResponses, err error) {
	err = client.Retry(ctx, client.Transient, func() (err error) {
		if offsets, err = d.g.cluster.FetchOffsets(ctx, d.group()); errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		}
		return errors.Join(err, offsets.Error())
	})
	return offsets, err
}

// countSkipped counts as lost the records that the group has passed, or all of them
// if it does not answer before ctx ends. Another gateway may have dealt them.
func (d *dealer) countSkipped(ctx context.Context, records []consumer.Record) {
	if len(records) == 0 {
		return
	}
	offsets, err := d.positions(ctx)
	skipped := 0
	for _, r := range records {
		if next, found := offsets.Lookup(r.Topic, r.Partition); err != nil || found && next.At > r.Offset {
			skipped++
		}
	}
	if skipped > 0 {
		d.g.tally.lost.add(skipped, "topic", d.topic, "records", skipped, "cause", "a commit of them was not answered")
	}
}

func (d *dealer) drain(ctx context.Context) {
	d.halt()
	d.flush(ctx)
}

func (d *dealer) halt() {
	d.stop()
	d.running.Wait()
}

func (d *dealer) close() error {
	d.halt()
	d.abandon()
	return nil
}

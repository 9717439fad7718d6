package checker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

const (
	tellers            = 3
	transactionTimeout = 5 * time.Second
)

// Transfers is the workload of transactions. Each partition of Topic is an
// account. A transfer writes a leg to each of two, and commits or aborts at
// random. The books balance if readers see both legs or neither.
type Transfers struct {
	Topic Topic

	cluster  Cluster
	accounts []*audit

	mu        sync.Mutex
	transfers [][]leg
}

type leg struct {
	account *ledger
	id      ID
}

// Prepare implements Workload.
func (w *Transfers) Prepare(ctx context.Context, c Cluster) error {
	w.cluster = c
	for _, l := range w.Topic.ledgers() {
		w.accounts = append(w.accounts, &audit{ledger: l})
		for range tellers {
			l.addWriter(true)
		}
	}
	return w.Topic.Create(ctx, c.Addrs)
}

// Run implements Workload.
func (w *Transfers) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for teller := range tellers {
		clients.Go(func() {
			for notify.Sleep(ctx, pace, nil) {
				_ = w.serve(ctx, teller, w.transferAtRandom) // after a failure, a new client fences the old
			}
		})
	}
	for _, a := range w.accounts {
		clients.Go(func() {
			for notify.Sleep(ctx, pace, nil) {
				_ = readCommitted(ctx, w.cluster.Addrs, a.ledger, func(r record) bool { a.observe("a reader", r); return true })
			}
		})
	}
}

// session is one run of a teller's client.
type session struct {
	client *kgo.Client
	teller int
}

func (w *Transfers) serve(ctx context.Context, teller int, work func(context.Context, session) error) error {
	return transact(ctx, w.cluster.Addrs, fmt.Sprint(w.Topic.Name, "-teller-", teller), func(cl *kgo.Client) error {
		return work(ctx, session{cl, teller})
	})
}

// transact runs work with a new client, which fences any other with the id.
func transact(ctx context.Context, addrs []string, id string, work func(*kgo.Client) error) error {
	life, end := context.WithCancel(ctx)
	defer end()
	cl, err := client.Connect(ctx, client.Config{Brokers: addrs}, kgo.WithContext(life),
		kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProduceRequestTimeout(replyTimeout), kgo.RequestTimeoutOverhead(replyTimeout))
	if err != nil {
		return err
	}
	defer cl.Close()
	defer context.AfterFunc(ctx, cl.Close)() // a record in flight outlasts its context
	return work(cl)
}

func (l *ledger) kgoRecord(id ID) *kgo.Record {
	return &kgo.Record{Topic: l.topic, Partition: l.partition, Key: []byte(id.key()), Value: id.value(l.name)}
}

func (w *Transfers) transferAtRandom(ctx context.Context, s session) error {
	for notify.Sleep(ctx, pace, nil) {
		_, err := w.transfer(ctx, s, rand.Perm(len(w.accounts))[:2], rand.IntN(4) > 0)
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Transfers) transfer(ctx context.Context, s session, accounts []int, commit bool) ([]leg, error) {
	if err := s.client.BeginTransaction(); err != nil {
		return nil, err
	}
	var legs []leg
	var records []*kgo.Record
	for _, i := range accounts {
		l := w.accounts[i].ledger
		id := l.begin(s.teller, 1)[0]
		legs = append(legs, leg{l, id})
		records = append(records, l.kgoRecord(id))
	}
	w.mu.Lock()
	w.transfers = append(w.transfers, legs)
	w.mu.Unlock()

	err := s.client.ProduceSync(ctx, records...).FirstErr()
	commit = commit && err == nil
	if err == nil {
		err = s.client.EndTransaction(ctx, kgo.TransactionEndTry(commit))
	}
	for i, leg := range legs {
		if !commit { // nobody asked for a commit, so none may happen
			leg.account.finish([]ID{leg.id}, Refused, noOffset)
		} else if err == nil {
			leg.account.finish([]ID{leg.id}, Acknowledged, records[i].Offset)
		}
	}
	return legs, err
}

// readCommitted passes a partition's committed records to visit until that returns false.
func readCommitted(ctx context.Context, addrs []string, l *ledger, visit func(record) bool) error {
	cl, err := client.Connect(ctx, client.Config{Brokers: addrs}, append(client.ConsumeOptions(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.topic: {l.partition: kgo.NewOffset().AtStart()}}),
		kgo.RequestTimeoutOverhead(replyTimeout))...)
	if err != nil {
		return err
	}
	defer cl.Close()
	for notify.Sleep(ctx, pace, nil) {
		fetches := cl.PollFetches(ctx)
		for r := range fetches.RecordsAll() {
			if !visit(recordOf(r)) {
				return nil
			}
		}
		if loss, ok := errors.AsType[*kgo.ErrDataLoss](fetches.Err()); ok {
			l.flag(Lost, "a reader was told of a truncation: %v", loss)
		}
	}
	return ctx.Err()
}

// Finish implements Workload. Each teller ends with a transfer among all
// accounts, which follows the end of whatever it left open.
func (w *Transfers) Finish(ctx context.Context) error {
	var last []leg
	for teller := range tellers {
		if err := Persist(ctx, func() error {
			return w.serve(ctx, teller, func(ctx context.Context, s session) (err error) {
				last, err = w.transfer(ctx, s, rand.Perm(len(w.accounts)), true)
				return err
			})
		}); err != nil {
			return fmt.Errorf("teller %d cannot commit to %s: %w", teller, w.Topic.Name, err)
		}
	}
	return finishEach(last, func(last leg) error {
		return w.accounts[last.account.partition].finishCommitted(ctx, w.cluster, last.id)
	})
}

// finishCommitted audits a partition that has transactions, up to its last value.
func (a *audit) finishCommitted(ctx context.Context, c Cluster, last ID) error {
	if err := a.awaitEviction(ctx, c); err != nil {
		return err
	}
	final := contents{holder: "the final read"}
	if err := readCommitted(ctx, c.Addrs, a.ledger, func(r record) bool {
		final.records = append(final.records, r)
		id, _ := r.identify(a.name)
		return id != last
	}); err != nil {
		return fmt.Errorf("%s cannot be read as far as %v: %w", a.name, last, err)
	}
	return a.conclude(ctx, c, final)
}

// Judge implements Workload. An aborted read is Revived, and a lost commit Lost.
func (w *Transfers) Judge() (v Verdict) {
	sighted := map[*ledger]map[ID]bool{}
	for _, a := range w.accounts {
		v.Add(a.judge(a.copies()...))
		if a.final != nil {
			sighted[a.ledger] = a.sighted()
		}
	}
	w.checkLegs(sighted, &v)
	return v
}

// checkLegs takes the values that were found in each account that could be read.
func (w *Transfers) checkLegs(sighted map[*ledger]map[ID]bool, v *Verdict) {
	for _, legs := range w.transfers {
		for _, seen := range legs {
			for _, other := range legs {
				if read := sighted[other.account]; sighted[seen.account][seen.id] && read != nil && !read[other.id] {
					v.flag(Partial, "%s shows %v, but %s lacks %v of the same transfer", seen.account.name, seen.id, other.account.name, other.id)
				}
			}
		}
	}
}

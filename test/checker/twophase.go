package checker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/producer"
)

// TwoPhase is the workload of two-phase commit. Its tellers prepare transfers as in Transfers, and a
// manager that never fails decides them. A teller's process often ends before it has completed one.
// A transfer counts as acknowledged from the manager's decision, so it is Lost if the cluster then
// cannot commit it.
type TwoPhase struct {
	Topic Topic
	// Recovers says that the cluster may recover from a lost majority, which aborts prepared
	// transfers. Their tellers must then be told.
	Recovers bool

	books    Transfers
	managers [tellers]manager
}

// manager is what one teller keeps outside the cluster.
type manager struct {
	token string // of the last transfer that it committed
	legs  []leg
}

// Prepare implements Workload.
func (w *TwoPhase) Prepare(ctx context.Context, c Cluster) error {
	w.books.Topic = w.Topic
	return w.books.Prepare(ctx, c)
}

// Run implements Workload.
func (w *TwoPhase) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for teller := range tellers {
		clients.Go(func() {
			for notify.Sleep(ctx, pace, nil) {
				_ = w.process(ctx, teller, func(p *producer.Transactional) error { return w.transferAtRandom(ctx, p, teller) })
			}
		})
	}
}

// process is one life of a teller, which begins with its recovery.
func (w *TwoPhase) process(ctx context.Context, teller int, work func(*producer.Transactional) error) error {
	p, err := producer.NewTransactional(ctx, producer.TransactionConfig{
		Config:          producer.Config{Brokers: w.books.cluster.Addrs, Topic: w.Topic.Name, NoAutoCreate: true, Timeout: transactionTimeout},
		TransactionalID: fmt.Sprint(w.Topic.Name, "-teller-", teller), TransactionTimeout: transactionTimeout, TwoPhase: true,
	})
	if err != nil {
		return err
	}
	defer func() { _ = p.Close() }()
	if rand.IntN(4) == 0 {
		return errors.New("the teller crashed while it recovered")
	}
	m := &w.managers[teller]
	if err := p.Complete(ctx, m.token); errors.Is(err, producer.ErrOverruled) {
		if w.Recovers {
			noteOutcome(m.legs, Refused)
		}
	} else if err != nil {
		return err
	}
	return work(p)
}

func (w *TwoPhase) transferAtRandom(ctx context.Context, p *producer.Transactional, teller int) error {
	for notify.Sleep(ctx, pace, nil) {
		accounts := rand.Perm(len(w.books.accounts))[:2]
		if err := w.prepare(ctx, p, teller, accounts, rand.IntN(4) > 0); err != nil {
			return err
		}
		// Faults should often find a transfer in doubt.
		if notify.Sleep(ctx, 2*pace, nil); rand.IntN(6) == 0 {
			break
		}
		if err := p.Complete(ctx, w.managers[teller].token); err != nil {
			return err
		}
	}
	return nil
}

// prepare prepares a transfer, and has the manager decide it.
func (w *TwoPhase) prepare(ctx context.Context, p *producer.Transactional, teller int, accounts []int, commit bool) error {
	var legs []leg
	for _, i := range accounts {
		l := w.books.accounts[i].ledger
		legs = append(legs, leg{l, l.begin(teller, 1)[0]})
	}
	w.books.mu.Lock()
	w.books.transfers = append(w.books.transfers, legs)
	w.books.mu.Unlock()
	token, err := p.Prepare(ctx, func(tx *producer.Transaction) (err error) {
		for _, leg := range legs {
			r := leg.account.kgoRecord(leg.id)
			err = errors.Join(err, tx.Send(producer.Message{Partition: &r.Partition, Key: r.Key, Value: r.Value}))
		}
		return err
	})
	if err != nil || !commit {
		noteOutcome(legs, Refused)
		return err
	}
	w.managers[teller] = manager{token, legs}
	noteOutcome(legs, Acknowledged)
	return nil
}

func noteOutcome(legs []leg, outcome Outcome) {
	for _, leg := range legs {
		leg.account.finish([]ID{leg.id}, outcome, noOffset)
	}
}

// Finish implements Workload, as Transfers does.
func (w *TwoPhase) Finish(ctx context.Context) error {
	for teller := range tellers {
		if err := Persist(ctx, func() error {
			return w.process(ctx, teller, func(p *producer.Transactional) error {
				if err := w.prepare(ctx, p, teller, rand.Perm(len(w.books.accounts)), true); err != nil {
					return err
				}
				return p.Complete(ctx, w.managers[teller].token)
			})
		}); err != nil {
			return fmt.Errorf("teller %d cannot commit to %s: %w", teller, w.Topic.Name, err)
		}
	}
	return finishEach(w.managers[tellers-1].legs, func(last leg) error {
		return w.books.accounts[last.account.partition].finishCommitted(ctx, w.books.cluster, last.id)
	})
}

// Judge implements Workload.
func (w *TwoPhase) Judge() Verdict { return w.books.Judge() }

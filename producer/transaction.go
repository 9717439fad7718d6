package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"
)

// A failed transaction matches exactly one of ErrAborted and ErrUnknown under
// errors.Is, and also wraps its cause.
var (
	// ErrAborted means that no consumer of committed records will ever see the
	// transaction's messages.
	ErrAborted = errors.New("the transaction was aborted")

	// ErrFenced is the cause when another producer has taken the transactional
	// id, a transaction has outlasted its timeout, or the broker dropped the id
	// when it had long been idle. The producer is finished.
	ErrFenced = errors.New("the producer has been fenced")

	errEnded = errors.New("the transaction has ended")
)

// TransactionConfig sets up a Transactional. Acks must be AckAll.
type TransactionConfig struct {
	Config

	// TransactionalID names one instance of a program, and should outlast its
	// restarts. A new producer fences the last one with the same id, and aborts
	// what that left open. It is required.
	TransactionalID string

	// TransactionTimeout is how long a transaction may stay open, and so how
	// long a crashed producer can hold consumers up. Default: 1 min; at most the
	// cluster's transaction.max.timeout.ms, which is 1 h unless set.
	TransactionTimeout time.Duration

	// TwoPhase allows Prepare and Complete (KIP-939). The brokers then never time
	// a transaction out, so TransactionTimeout limits only its function. A new
	// producer keeps what the last one left open, and must first call Complete.
	TwoPhase bool
}

// Transactional writes messages atomically, to any partitions of any topics. It
// is safe for concurrent use, and runs one transaction at a time.
type Transactional struct {
	producer *Producer
	timeout  time.Duration
	turn     *semaphore.Weighted
	twoPhase *twoPhaseStart // nil without TwoPhase

	// turn guards these.
	finished error    // why no further transaction can begin
	inDoubt  *inDoubt // nil unless Complete is due
}

// NewTransactional connects, and returns once the transactions of earlier
// producers with the same id have ended, or with TwoPhase once those producers
// are fenced. The producer outlives ctx.
func NewTransactional(ctx context.Context, cfg TransactionConfig) (*Transactional, error) {
	return newTransactional(ctx, cfg, kgo.NewClient)
}

func newTransactional(ctx context.Context, cfg TransactionConfig, newClient func(...kgo.Opt) (*kgo.Client, error)) (*Transactional, error) {
	t := &Transactional{timeout: cmp.Or(cfg.TransactionTimeout, time.Minute), turn: semaphore.NewWeighted(1)}
	switch {
	case cfg.TransactionalID == "":
		return nil, errors.New("producer: TransactionalID is empty")
	case cfg.Acks != AckAll:
		return nil, errors.New("producer: transactions need Config.Acks to be AckAll")
	case t.timeout < time.Millisecond || t.timeout > maxTransactionTimeout:
		return nil, fmt.Errorf("producer: TransactionTimeout is %v: it must be from 1ms to %v", t.timeout, maxTransactionTimeout)
	}
	cfg.transactional = true
	p, err := New(ctx, cfg.Config)
	if err != nil {
		return nil, err
	}
	// The client that found the cluster hands on its options.
	p.client.Close()
	opts := append(p.client.Opts(), kgo.TransactionalID(cfg.TransactionalID), kgo.TransactionTimeout(t.timeout))
	if cfg.TwoPhase {
		t.twoPhase = &twoPhaseStart{id: cfg.TransactionalID}
		opts = append(opts, t.twoPhase.options(p.client)...)
	}
	if p.client, err = newClient(opts...); err != nil {
		return nil, fmt.Errorf("producer: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
	defer cancel()
	if cfg.TwoPhase {
		t.inDoubt, err = t.twoPhase.take(ctx, p.client)
	} else {
		_, _, err = p.client.ProducerID(ctx)
	}
	if err != nil {
		p.client.Close()
		return nil, fmt.Errorf("producer: take the transactional id %.255q: %w", cfg.TransactionalID, err)
	}
	t.producer = p
	return t, nil
}

// maxTransactionTimeout is the most that the protocol can express. The cluster has a lower limit.
const maxTransactionTimeout = math.MaxInt32 * time.Millisecond

// Transaction is one call of Transact or Prepare. It is safe for concurrent use.
type Transaction struct {
	producer *Producer
	ctx      context.Context
	fail     context.CancelCauseFunc
	done     func(Result, error)

	mu      sync.RWMutex    // held for reading by a send
	sendCtx context.Context // ctx, with what an Observer added for Transform's current input
	ended   bool
	sent    atomic.Bool

	cancelledIn sync.Map // a set of topicRef
}

// Send adds a copy of m to the transaction. It blocks only while the buffer is
// full, and to look up or create a topic at its first message. Any message that
// fails aborts the transaction, so Send's error only says that there is no point
// in going on.
func (tx *Transaction) Send(m Message) error {
	tx.mu.RLock()
	defer tx.mu.RUnlock()
	if tx.ended {
		return errEnded
	}
	tx.sent.Store(true)
	tx.producer.SendAsync(tx.sendCtx, m, tx.done)
	return context.Cause(tx.ctx)
}

func (tx *Transaction) end() {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.ended = true
}

// Transact runs fn, and commits all that it sent. It aborts instead if fn
// fails or panics, if a message fails, or if ctx ends before the commit begins.
// The first to write to a topic that has been made again since the producer last
// did aborts with ErrTopicRecreated, and the next goes to the new topic.
//
// After ErrUnknown or ErrFenced, close the producer.
func (t *Transactional) Transact(ctx context.Context, fn func(*Transaction) error) error {
	return t.transact(ctx, fn, t.end)
}

func (t *Transactional) end(ctx context.Context, commit kgo.TransactionEndTry) error {
	if !commit {
		if err := t.producer.client.AbortBufferedRecords(ctx); err != nil {
			return err
		}
	}
	return t.producer.client.EndTransaction(ctx, commit)
}

// begin starts kgo's transaction. The caller has the turn.
func (t *Transactional) begin(ctx context.Context) error {
	switch {
	case t.finished != nil:
		return t.finished
	case t.inDoubt != nil:
		return errIncomplete
	case t.twoPhase != nil: // kgo may have no producer id yet, and would wait for one without a context
		ctx, cancel := context.WithTimeout(ctx, t.producer.cfg.Timeout)
		defer cancel()
		if _, err := t.token(ctx); err != nil && ctx.Err() != nil {
			return err
		}
	}
	t.finished = t.producer.client.BeginTransaction()
	return t.finished
}

func (t *Transactional) transact(ctx context.Context, fn func(*Transaction) error, end func(context.Context, kgo.TransactionEndTry) error) (err error) {
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return outcome(ErrAborted, err)
	}
	defer t.turn.Release(1)
	if err := t.begin(ctx); err != nil {
		return outcome(ErrAborted, err)
	}
	decide := func(commit kgo.TransactionEndTry) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.producer.cfg.Timeout)
		defer cancel()
		return end(ctx, commit)
	}
	decided := false
	defer func() {
		if !decided {
			t.finished = decide(kgo.TryAbort) // if this fails, the timeout or the next producer aborts it
		}
		if t.finished == nil && err != nil {
			t.producer.forgetTopics(t.producer.byID && (errors.Is(err, ErrTopicRecreated) || errors.Is(err, kerr.UnknownTopicOrPartition)))
		}
	}()
	if err := t.fill(ctx, fn); err != nil {
		return outcome(ErrAborted, err)
	}
	switch err := decide(kgo.TryCommit); {
	case errors.Is(err, kerr.OperationNotAttempted), errors.Is(err, kerr.TransactionAbortable), errors.Is(err, kerr.UnknownTopicID):
		return outcome(ErrAborted, err)
	case err != nil:
		// Even a refusal may answer the retry of a commit that succeeded.
		decided, t.finished = true, fmt.Errorf("an earlier commit failed: %w", err)
		return outcome(ErrUnknown, err)
	}
	decided = true
	return nil
}

// fill runs fn, and waits until its messages are written.
func (t *Transactional) fill(ctx context.Context, fn func(*Transaction) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, t.timeout, fmt.Errorf("it outlasted its timeout of %v", t.timeout))
	defer cancel()
	tx := &Transaction{producer: t.producer}
	tx.ctx, tx.fail = context.WithCancelCause(ctx)
	defer tx.fail(nil)
	tx.sendCtx = tx.ctx
	tx.done = func(_ Result, err error) {
		if err != nil {
			tx.fail(sendFailure{err})
		}
	}
	err := func() error {
		defer tx.end()
		return fn(tx)
	}()
	if err != nil {
		return err
	}
	if err = t.producer.Flush(tx.ctx); err == nil {
		err = tx.checkCancels()
	}
	return cmp.Or(context.Cause(tx.ctx), err)
}

// sendFailure is a failed send without its verdict, which the transaction's replaces.
type sendFailure struct{ error }

func (f sendFailure) Is(target error) bool {
	return target != ErrUnknown && target != ErrNotWritten && errors.Is(f.error, target)
}

func outcome(verdict, cause error) error {
	if errors.Is(cause, kerr.UnknownTopicID) {
		return fmt.Errorf("%w: %w: %w", verdict, ErrTopicRecreated, cause)
	}
	if errors.Is(cause, kerr.ProducerFenced) || errors.Is(cause, kerr.InvalidProducerEpoch) || errors.Is(cause, kerr.InvalidProducerIDMapping) {
		return fmt.Errorf("%w: %w: %w", verdict, ErrFenced, cause)
	}
	return fmt.Errorf("%w: %w", verdict, cause)
}

// Close waits for a transaction under way, and disconnects. A prepared one
// stays open, for the next producer to complete.
func (t *Transactional) Close() error {
	_ = t.turn.Acquire(context.Background(), 1) // which only a context can fail
	defer t.turn.Release(1)
	t.finished = ErrClosed
	t.producer.client.Close() // fails whatever an abort could not wait for
	return t.producer.Close()
}

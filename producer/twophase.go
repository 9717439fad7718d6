package producer

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
)

var (
	// ErrOverruled means that an operator, a producer without TwoPhase, or the cluster's recovery
	// has ended a prepared transaction against the manager's decision. The log and the manager now
	// differ, and somebody must repair one of them. The producer can go on.
	ErrOverruled = errors.New("the prepared transaction was ended against its manager's decision")

	errNotTwoPhase = errors.New("producer: Prepare and Complete need TransactionConfig.TwoPhase")
	errIncomplete  = errors.New("a two-phase producer must call Complete when it is new, and after each Prepare")
)

// inDoubt is what awaits Complete. Its tokens are empty where there is no such transaction.
type inDoubt struct {
	token string // of the open transaction
	end   func(context.Context, kgo.TransactionEndTry) error
	// These name an earlier producer's transaction that something else has ended.
	forcedCommit, forcedAbort string
}

// Prepare is Transact without the commit. Once it returns a token, all that fn sent is stored, and
// stays undecided through any crash and for any time, until [Transactional.Complete]. Meanwhile
// consumers of committed records wait at its first message in each partition. If fn sends nothing,
// the token is empty. Any error matches ErrAborted.
//
// The manager, such as a database, commits by storing the token together with its own changes. Lock
// the place of the token before Prepare, and read it under that lock for Complete. Otherwise a new
// process may abort a transaction whose token an old one is about to store.
func (t *Transactional) Prepare(ctx context.Context, fn func(*Transaction) error) (token string, err error) {
	if t.twoPhase == nil {
		return "", outcome(ErrAborted, errNotTwoPhase)
	}
	var filled *Transaction
	err = t.transact(ctx, func(tx *Transaction) (err error) {
		if token, err = t.token(tx.ctx); err != nil {
			return err
		}
		filled = tx
		return fn(tx)
	}, func(ctx context.Context, commit kgo.TransactionEndTry) error {
		if !commit {
			return t.end(ctx, commit)
		}
		if now, err := t.token(ctx); now != token { // kgo takes a new epoch after some errors, which aborts
			return errors.Join(kerr.TransactionAbortable, err)
		}
		if !filled.sent.Load() { // the brokers have seen nothing, so the next transaction has the same epoch
			token = ""
		}
		t.inDoubt = &inDoubt{token: token, end: t.end}
		return nil
	})
	if err != nil {
		return "", err
	}
	return token, nil
}

func (t *Transactional) token(ctx context.Context) (string, error) {
	id, epoch, err := t.producer.client.ProducerID(ctx)
	if err != nil {
		return "", err
	}
	return txnmsg.Token(id, epoch), nil
}

// Complete makes the log agree with the manager. stored is the token that the manager has last
// committed, or empty for none. The prepared transaction commits if that is its token, and otherwise
// aborts. It may be this producer's or, for a new producer, whatever an earlier one left.
//
// After ErrUnknown, close the producer, and call Complete on a new one. After a malformed token,
// nothing has changed.
func (t *Transactional) Complete(ctx context.Context, stored string) error {
	if t.twoPhase == nil {
		return errNotTwoPhase
	}
	if stored = strings.TrimSpace(stored); stored != "" {
		id, epoch, err := txnmsg.ParseToken(stored)
		if err != nil {
			return fmt.Errorf("producer: %w", err)
		}
		stored = txnmsg.Token(id, epoch)
	}
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return outcome(ErrUnknown, err)
	}
	defer t.turn.Release(1)
	d := t.inDoubt
	switch {
	case t.finished != nil:
		return outcome(ErrUnknown, t.finished)
	case d == nil:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.producer.cfg.Timeout)
	defer cancel()
	if err := d.end(ctx, kgo.TransactionEndTry(stored == d.token)); err != nil {
		t.finished = fmt.Errorf("an earlier Complete failed: %w", err)
		return outcome(ErrUnknown, err)
	}
	t.inDoubt = nil
	switch {
	case d.forcedAbort != "" && d.forcedAbort == stored:
		return fmt.Errorf("%w: %s was aborted", ErrOverruled, stored)
	case d.forcedCommit != "" && d.forcedCommit != stored:
		return fmt.Errorf("%w: %s was committed", ErrOverruled, d.forcedCommit)
	}
	return nil
}

package producer

import (
	"context"
	"errors"

	"github.com/raftwood/raftwood/consumer"
)

// An Observer traces or measures a producer's work. It must be safe for concurrent use.
type Observer interface {
	// Sending is called before m is buffered. It returns the headers to send in place of m's,
	// which it must not change, and a function that gets the send's result.
	Sending(ctx context.Context, m Message) ([]Header, func(Result, error))

	// Process is called before Transform's function is given r. The context that it derives from
	// ctx is that of the function's sends, and end gets the function's error.
	Process(ctx context.Context, group string, r consumer.Record) (_ context.Context, end func(error))
}

func (p *Producer) observe(ctx context.Context, m Message, done func(Result, error)) ([]Header, func(Result, error)) {
	headers, sent := p.cfg.Observer.Sending(ctx, m)
	return headers, func(r Result, err error) {
		sent(r, err)
		p.report(done, r, err)
	}
}

var errNoReturn = errors.New("the function panicked")

func observeInputs(o Observer, group string, fn func(consumer.Record, *Transaction) error) func(consumer.Record, *Transaction) error {
	return func(r consumer.Record, tx *Transaction) error {
		ctx, end := o.Process(tx.ctx, group, r)
		err := errNoReturn
		defer func() { end(err) }()
		tx.mu.Lock()
		tx.sendCtx = ctx
		tx.mu.Unlock()
		err = fn(r, tx)
		return err
	}
}

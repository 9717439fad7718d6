package wire

import (
	"errors"
	"runtime/debug"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxHeldBack is the size at which responses stop waiting to share a write.
const maxHeldBack = 8 << 10

var errNoResponse = errors.New("the handler gave no response")

// A responder answers a connection's calls. It holds a Reply only while it has
// something to send, and never while it waits.
type responder struct {
	*conn
	reply *Reply
}

// answerFrom runs until the queue is empty. It goes on after the connection
// has closed, since each started produce must be waited for.
func (c *conn) answerFrom(first *call) {
	// Bodies are copied from mapped files, where a disk error is a fault.
	debug.SetPanicOnFault(true)
	r := responder{conn: c}
	for next := first; next != nil; {
		answered := next
		r.answer(answered)
		next = c.dequeue()
		if answered.changesPasswords() && answered.client.Rights.Lapsed() { // a review has spared it
			c.close(errLapsed)
		}
	}
}

func (r *responder) answer(next *call) {
	defer next.account.give(next.charged)
	defer r.survive()
	if next.pending != nil {
		r.finishProduce(next)
	} else if r.ctx.Err() == nil {
		r.runHandler(next)
	}
}

func (r *responder) finishProduce(next *call) {
	outcome := next.pending.Wait(r.ctx)
	r.measure(next, outcome.answer())
	if !outcome.Retained {
		next.frame.recycle()
	}
	if outcome.Response != nil {
		outcome.Response.SetVersion(next.request.GetVersion())
		r.add(next, message{outcome.Response})
	}
	if outcome.Err != nil {
		r.flush()
		r.close(outcome.Err)
	} else if r.reply != nil && (len(r.reply.Bytes) >= maxHeldBack || !isReady(r.following())) {
		r.flush()
	}
}

func isReady(c *call) bool { return c != nil && c.pending != nil && c.pending.Ready() }

func (r *responder) runHandler(next *call) {
	r.answering.start()
	var body Body
	next.tab.run(handling, func() { body = next.serve(r.attended, next.client, next.request) })
	r.answering.stop()
	if body == nil {
		r.measure(next, errNoResponse)
		r.close(errNoResponse)
		return
	}
	defer body.Release()
	r.measure(next, body)
	next.tab.run(sending, func() {
		r.add(next, body)
		r.flush()
	})
	if next.fatal != nil {
		r.close(next.fatal)
	}
}

func (r *responder) add(to *call, body Body) {
	if r.reply == nil {
		r.reply = replies.Get().(*Reply)
	}
	// A client must be able to read ApiVersions before it knows what we speak.
	tagged := to.request.IsFlexible() && to.request.Key() != kmsg.ApiVersions.Int16()
	to.tab.stamp(body)
	encoded, size, err := r.reply.addFrame(to.correlationID, tagged, body)
	if err != nil {
		r.reply = nil
		r.close(err)
		return
	}
	to.tab.stampFetch(to.request, encoded, size)
}

func (r *responder) flush() {
	reply := r.reply
	if reply == nil {
		return
	}
	r.reply = nil
	defer reply.recycle()
	if r.ctx.Err() != nil {
		return
	}
	done := r.server.unsent.add(r.conn, reply.heapBytes(r.encrypted()))
	defer done()
	r.answering.start()
	defer r.answering.stop()
	err := r.socket.SetWriteDeadline(time.Now().Add(r.server.limits.write))
	if err == nil {
		err = reply.writeTo(r.socket, r.encrypted())
	}
	if err != nil {
		r.close(err)
	}
}

package wire

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
)

// maxKeptClientID keeps a long client id from outliving its request.
const maxKeptClientID = 256

// readRequests queues requests until the connection is of no more use, and
// says why. What it leaves charged to an account is given back afterwards.
func (c *conn) readRequests() error {
	defer c.survive()
	if err := c.greet(); err != nil {
		return err
	}
	if err := c.awaitOpening(); err != nil {
		return err
	}
	for {
		if err := c.awaitRequest(); err != nil {
			return err
		}
		if err := c.awaitTurn(); err != nil {
			return err
		}
		deadline := time.Now().Add(c.server.limits.frame)
		if c.login.bare {
			if err := c.answerBareMessage(deadline); err != nil {
				return err
			}
			continue
		}
		p, err := c.readPreamble(deadline)
		if err == nil {
			err = c.admit(p)
		}
		if err != nil {
			return err
		}
		tab, err := c.awaitQuotas(p, deadline)
		if err != nil {
			return err
		}
		if tab != nil {
			deadline = deadline.Add(tab.held)
		}
		next := &call{tab: tab}
		if tab.run(reading, func() { err = c.readCall(next, p, deadline) }); err != nil {
			return err
		}
		tab.restrict(next)
		c.login.endPoll(next.request)
		c.enqueue(next)
	}
}

// readCall reads the rest of a request into next.
func (c *conn) readCall(next *call, p preamble, deadline time.Time) error {
	read, a := c.readRequest, &c.requestAccount
	if p.route.produce != nil {
		read, a = c.startProduce, &c.produceAccount
	} else if p.key == backupmsg.LoadKey {
		read, a = c.readLoad, &c.produceAccount
	}
	frame, err := c.readFrame(p.size, a, deadline)
	if err != nil {
		return err
	}
	next.correlationID, next.account = int32(binary.BigEndian.Uint32(frame.bytes[4:])), a
	next.age.start()
	if err := read(next, p, frame); err != nil {
		return fmt.Errorf("%s version %d: %w", kmsg.NameForKey(p.key), p.version, err)
	}
	return nil
}

// startProduce decodes a produce request in place and hands it to its handler.
func (c *conn) startProduce(next *call, p preamble, frame *buffer) error {
	req := &kmsg.ProduceRequest{Version: p.version}
	body, err := c.readHeader(next, frame.bytes[:p.size], req.IsFlexible())
	if err != nil {
		return err
	}
	overhead, err := produceOverhead(req, body)
	if err != nil {
		return err
	}
	if err := next.account.take(c.ctx, overhead); err != nil {
		return err
	}
	next.account.complete(0)
	if err := req.ReadFrom(body); err != nil {
		return err
	}
	next.request, next.frame, next.charged = req, frame, len(frame.bytes)+overhead
	next.pending = p.route.produce(c.ctx, next.client, req)
	return nil
}

// readLoad decodes a restore's records in place, since they may be as large as a producer's. The request
// keeps the frame, which is not recycled.
func (c *conn) readLoad(next *call, p preamble, frame *buffer) error {
	next.request = p.route.request()
	body, err := c.readHeader(next, frame.bytes[:p.size], false)
	if err != nil {
		return err
	}
	allowed := maxDecodedBytes(min(p.size, backupmsg.MaxHeadBytes))
	if err := next.account.take(c.ctx, allowed); err != nil {
		return err
	}
	if next.request.ReadFrom(body) != nil {
		return errMalformed
	}
	decoded := min(allowed, footprint(reflect.ValueOf(next.request)))
	next.account.complete(allowed - decoded)
	next.serve, next.charged = p.route.serve, len(frame.bytes)+decoded
	return nil
}

// readRequest decodes any other request into memory of its own.
func (c *conn) readRequest(next *call, p preamble, frame *buffer) error {
	defer frame.recycle()
	next.request = p.route.request()
	if p.version > p.route.maxVersion {
		next.serve = apiVersionsTooNew
		next.account.complete(len(frame.bytes))
		return nil
	}
	next.request.SetVersion(p.version)
	body, err := c.readHeader(next, frame.bytes[:p.size], next.request.IsFlexible())
	if err != nil {
		return err
	}
	allowed, err := decodeAllowance(next.request, body, p.size)
	if err != nil {
		return err
	}
	if err := next.account.take(c.ctx, allowed); err != nil {
		return err
	}
	decoded, err := c.decodeCopy(next.request, body, allowed)
	if err != nil {
		return err
	}
	next.account.complete(allowed - decoded)
	next.serve, next.charged = p.route.serve, len(frame.bytes)+decoded
	if p.route.sasl != nil {
		c.serveSASL(next, p.route.sasl)
	}
	return nil
}

// readHeader sets the call's client, and returns the rest of the frame.
func (c *conn) readHeader(next *call, frame []byte, flexible bool) ([]byte, error) {
	r := kbin.Reader{Src: frame[8:]}
	id := r.Span(max(int(r.Int16()), 0))
	if flexible {
		skipTags(&r)
	}
	if !r.Ok() {
		return nil, errMalformed
	}
	c.client.Rights = c.login.rights
	next.client = c.client
	if string(id) != c.client.ID {
		next.client.ID = string(id)
		if len(id) <= maxKeptClientID {
			c.client = next.client
		}
	}
	return r.Src, c.login.redeem(&next.client)
}

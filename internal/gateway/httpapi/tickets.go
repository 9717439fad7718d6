package httpapi

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
)

const ticketLifetime = time.Minute

// tickets stand in for the header Authorization, which a browser's EventSource and WebSocket
// cannot set. A URL may be logged, so a ticket holds no secret, soon expires, and is good
// only for following one topic.
type tickets struct {
	mu     sync.Mutex
	issued map[[sha256.Size]byte]string // the header, by ticketQuestion.hash
	byUser map[string]int
}

type ticketQuestion struct {
	Ticket string `json:"ticket"`
	Topic  string `json:"topic"`
}

func (q ticketQuestion) hash() [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q%q", q.Ticket, q.Topic))
}

func issueTicket(c *call) error {
	topic, err := c.topic(access.Read)
	if err != nil {
		return err
	}
	q := ticketQuestion{fmt.Sprintf("%d.%s", c.api.cfg.ID, rand.Text()), topic}
	if c.rights.Enforced() { // or else any ticket will do
		if err := c.api.tickets.add(q, c.rights.User, c.r.Header.Get("Authorization")); err != nil {
			return err
		}
	}
	reply(c.w, http.StatusOK, map[string]string{"ticket": q.Ticket, "expires": time.Now().Add(ticketLifetime).UTC().Format(recordjson.TimeLayout)})
	return nil
}

func (t *tickets) add(q ticketQuestion, user, authorization string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case len(t.issued) >= maxTickets:
		return atLimit(maxTickets, "tickets")
	case t.byUser[user] >= maxUserTickets:
		return atLimit(maxUserTickets, "tickets of one user")
	case t.issued == nil:
		t.issued, t.byUser = map[[sha256.Size]byte]string{}, map[string]int{}
	}
	key := q.hash()
	t.issued[key] = authorization
	t.byUser[user]++
	time.AfterFunc(ticketLifetime, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.issued, key)
		if t.byUser[user]--; t.byUser[user] == 0 {
			delete(t.byUser, user)
		}
	})
	return nil
}

func (t *tickets) lookUp(q ticketQuestion) (authorization string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.issued[q.hash()]
}

// redeem returns the header for which a ticket stands, which has yet to be checked.
func (a *API) redeem(ctx context.Context, ticket, topic string) (authorization string, err error) {
	if broker, ok := issuerOf(ticket); ok {
		reply, err := a.ask(ctx, broker, question{Ticket: &ticketQuestion{ticket, topic}})
		if err != nil {
			return "", refuse(http.StatusUnauthorized, "get a new ticket: %v", err)
		} else if reply.Authorization != "" {
			return reply.Authorization, nil
		}
	}
	return "", refuse(http.StatusUnauthorized, "the ticket has expired, or is not for this topic")
}

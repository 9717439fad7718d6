package console

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/producer"
)

const (
	clientID = "raftwood-console" + delaymsg.ReaderSuffix

	// requestRetries is low, since a view that shows what is down is of more use
	// than one that waits for it. The page asks again.
	requestRetries = 5

	// A session keeps clients for this many addresses. One browser may use both
	// IPv4 and IPv6, and without logins all browsers share a session.
	userClients   = 2
	sharedClients = 16
)

// A session is one user's way into the cluster. It keeps the password, in
// memory only, since each new connection logs in.
type session struct {
	user        string
	brokers     []string
	credentials *credentials.Credentials
	maxClients  int

	mu      sync.Mutex
	clients []*vouched // the longest idle first
	closed  bool
}

// vouched is a client that the brokers judge by one browser's address.
type vouched struct {
	*kgo.Client
	to      client.Config
	holders int // the calls that use it, and the session while that keeps it; guarded by its mu
}

// newSession always sets credentials, or the client would take the broker's own
// from the environment.
func (c *Console) newSession(user, password, mechanism string) *session {
	s := &session{user: user, brokers: c.cfg.Brokers, credentials: &credentials.Credentials{TLS: c.cfg.TLS}, maxClients: sharedClients}
	if user != "" {
		s.credentials.User, s.credentials.Password, s.credentials.Mechanism = user, func() string { return password }, mechanism
		s.maxClients = userClients
	}
	return s
}

// connect returns the client for a voucher, which the caller must release.
func (s *session) connect(ctx context.Context, voucher string) (_ *vouched, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errLoggedOut
	}
	v := &vouched{to: client.Config{Brokers: s.brokers, ID: voucher + clientID, Credentials: s.credentials}, holders: 1}
	if i := slices.IndexFunc(s.clients, func(kept *vouched) bool { return kept.to.ID == v.to.ID }); i >= 0 {
		v = s.clients[i]
		s.clients = slices.Delete(s.clients, i, i+1)
	} else if v.Client, err = client.Connect(ctx, v.to, client.OwnRequests(), kgo.RequestRetries(requestRetries)); err != nil {
		return nil, err
	}
	if s.clients = append(s.clients, v); len(s.clients) > s.maxClients {
		s.clients[0].letGo()
		s.clients = slices.Delete(s.clients, 0, 1)
	}
	v.holders++
	return v, nil
}

func (s *session) release(v *vouched) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v.letGo()
}

// close also cuts off the calls under way, but for those whose client it no longer keeps.
func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.clients {
		v.Close()
	}
	s.clients, s.closed = nil, true
}

func (v *vouched) letGo() {
	if v.holders--; v.holders == 0 {
		v.Close()
	}
}

// producer returns a new one, for the caller to close. Sends are rare, and an
// idle session should cost little.
func (c call) producer(ctx context.Context) (*producer.Producer, error) {
	return producer.New(ctx, producer.Config{
		Brokers: c.to.Brokers, ClientID: c.to.ID, Credentials: c.to.Credentials,
		NoAutoCreate: true, Timeout: callTimeout * 2 / 3, MaxBatchBytes: maxBodyBytes,
	})
}

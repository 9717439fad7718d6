package console

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/producer"
)

const (
	clientID = "raftwood-console"

	// requestRetries is low, since a view that shows what is down is of more use
	// than one that waits for it. The page asks again.
	requestRetries = 5
)

// A session is one user's way into the cluster. It keeps the password, in
// memory only, since each new connection logs in.
type session struct {
	user string
	to   client.Config

	mu     sync.Mutex
	client *kgo.Client // nil until it is needed
	closed bool
}

// newSession always sets credentials, or the client would take the broker's own
// from the environment.
func (c *Console) newSession(user, password, mechanism string) *session {
	as := &credentials.Credentials{TLS: c.cfg.TLS}
	if user != "" {
		as.User, as.Password, as.Mechanism = user, func() string { return password }, mechanism
	}
	return &session{user: user, to: client.Config{Brokers: c.cfg.Brokers, ID: clientID, Credentials: as}}
}

func (s *session) connect(ctx context.Context) (_ *kgo.Client, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errLoggedOut
	}
	if s.client == nil {
		const lastFetchByName = 12
		versions := client.OwnVersions()
		versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), lastFetchByName)
		s.client, err = client.Connect(ctx, s.to, kgo.MaxVersions(versions), kgo.RequestRetries(requestRetries))
	}
	return s.client, err
}

// producer returns a new one, for the caller to close. Sends are rare, and an
// idle session should cost little.
func (s *session) producer(ctx context.Context) (*producer.Producer, error) {
	return producer.New(ctx, producer.Config{
		Brokers: s.to.Brokers, ClientID: clientID, Credentials: s.to.Credentials,
		NoAutoCreate: true, Timeout: callTimeout * 2 / 3, MaxBatchBytes: maxBodyBytes,
	})
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil && !s.closed {
		s.client.Close()
	}
	s.closed = true
}

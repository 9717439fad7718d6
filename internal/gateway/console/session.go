package console

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/gateway/behalf"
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
	user string
	behalf.Clients
}

func (c *Console) newSession(user, password, mechanism string) *session {
	login, limit := &credentials.Credentials{TLS: c.cfg.TLS}, sharedClients
	if user != "" {
		login.User, login.Password, login.Mechanism = user, func() string { return password }, mechanism
		limit = userClients
	}
	return &session{user, behalf.Clients{
		To:      client.Config{Brokers: c.cfg.Brokers, ID: clientID, Credentials: login},
		Options: []kgo.Opt{client.OwnRequests(), kgo.RequestRetries(requestRetries)}, Limit: limit,
	}}
}

// producer returns a new one, for the caller to close. Sends are rare, and an
// idle session should cost little.
func (c call) producer(ctx context.Context) (*producer.Producer, error) {
	return producer.New(ctx, producer.Config{
		Brokers: c.to.Brokers, ClientID: c.to.ID, Credentials: c.to.Credentials,
		NoAutoCreate: true, Timeout: callTimeout * 2 / 3, MaxBatchBytes: maxBodyBytes,
	})
}

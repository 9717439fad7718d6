package httpapi

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/gateway/behalf"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const (
	// userClients is for how many addresses a user's clients are kept, if its ACLs name hosts.
	userClients = 16
	// userFetches is how many responses to a user's own fetches are held at once.
	userFetches = 4
	// answerTimeout outlasts the time for which a leader holds a fetch that is over its quota.
	answerTimeout = 7 * time.Second
)

type accountKey struct{ user, mechanism string }

func keyOf(l *login) accountKey {
	switch {
	case l.bearer:
		return accountKey{l.rights.User, access.OAuthBearer}
	case l.rights.Enforced():
		return accountKey{l.rights.User, l.rights.Mechanism().String()}
	}
	return accountKey{}
}

// An account is a user's way into the cluster, which all its requests share.
type account struct {
	clients *behalf.Clients
	best    atomic.Pointer[login] // with which new connections log in
	fetches *semaphore.Weighted
	turn    atomic.Uint32 // spreads records without a key

	mu    sync.Mutex
	lanes []*lane // those that no write is using
}

func (a *API) newAccount(key accountKey) *account {
	ac := &account{fetches: semaphore.NewWeighted(userFetches)}
	password := func(context.Context) (scram.Auth, error) {
		return scram.Auth{User: key.user, Pass: ac.best.Load().secret}, nil
	}
	token := func(context.Context) (oauth.Auth, error) { return oauth.Auth{Token: ac.best.Load().secret}, nil }
	opts := append(client.ProduceOptions(-1), client.OwnRequests(), kgo.RequestRetries(5), kgo.RequestTimeoutOverhead(answerTimeout))
	for _, m := range []sasl.Mechanism{scram.Sha256(password), scram.Sha512(password), oauth.Oauth(token)} {
		if m.Name() == key.mechanism {
			opts = append(opts, kgo.SASL(m))
		}
	}
	to := client.Config{Brokers: []string{a.cfg.Addr}, ID: clientID, Credentials: &credentials.Credentials{TLS: a.cfg.TLS}}
	ac.clients = &behalf.Clients{To: to, Options: opts, Limit: userClients}
	return ac
}

// offer keeps the login that will last longest.
func (ac *account) offer(l *login) {
	if best := ac.best.Load(); best == nil || best.rights.Lapsed() || !best.expires.After(l.expires) {
		ac.best.Store(l)
	}
}

func (*account) busy() bool { return false }
func (ac *account) close()  { ac.clients.Close() }

// A caller is a user at an address.
type caller struct {
	api *API
	*login
	account *account
}

// may checks a right as of now.
func (c *caller) may(op access.Operation, kind access.Kind, name string) error {
	if err := c.check(); err != nil {
		return err
	}
	return c.rights.Check(op, kind, name)
}

// payer is the caller as quotas know it.
func (c *caller) payer() quota.Client {
	return quota.Client{User: cmp.Or(c.rights.User, access.Anonymous), ID: clientID}
}

// pay charges an amount once the caller's quota has paid for what came before.
func (c *caller) pay(ctx context.Context, kind quota.Kind, amount int) error {
	ledger := c.api.cfg.Quotas
	if ledger.Take(c.payer(), kind, float64(amount)) {
		return nil
	}
	defer func(began time.Time) { ledger.CountThrottled(c.payer(), kind, time.Since(began)) }(time.Now())
	return ledger.Wait(ctx, c.payer(), kind, float64(amount))
}

// voucher is empty where the address cannot matter, so that all a user's addresses share a client.
func (c *caller) voucher() (string, error) {
	if !c.rights.DependOnAddress() {
		return "", nil
	}
	return c.api.cfg.Gate.Voucher(c.rights.Identity, c.api.cfg.Level())
}

// connect returns a shared client, which the caller must release.
func (c *caller) connect(ctx context.Context) (*behalf.Client, error) {
	voucher, err := c.voucher()
	if err != nil {
		return nil, err
	}
	return c.account.clients.Connect(ctx, voucher)
}

package access

import (
	"context"
	"hash/maphash"
	"log/slog"
	"net/netip"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// Config describes a broker's gate. Its zero value lets everyone do everything.
type Config struct {
	// Required makes clients log in, and denies what no ACL allows. Denials bind
	// without it too.
	Required bool
	// AdminPassword, unless empty, has passed [CheckPassword].
	AdminPassword string
	// Verify checks a bearer token, and is nil if none is taken. It may block, and
	// may fail with [ErrNoVerdict]. Its errors are logged, and shown to the client.
	Verify func(ctx context.Context, token string) (Token, error)
	// MaxSession, unless 0, is how long a SASL login lasts at most.
	MaxSession time.Duration
	// Policy returns the newest one. It must be cheap.
	Policy func() *Policy
	Logger *slog.Logger
}

// Gate checks logins. It is safe for concurrent use.
type Gate struct {
	required bool
	policy   func() *Policy
	admin    Passwords
	logger   *slog.Logger
	denying  atomic.Bool   // see hasHadDenials
	denials  *rate.Limiter // so that clients cannot flood the log

	verify     func(context.Context, string) (Token, error)
	maxSession time.Duration

	seed     maphash.Seed
	guessing turnstiles[uint64] // by the hash of an Identity, whose name may be long
	// A password passes hashingFrom to queue for hashing, so that addresses take turns.
	hashingFrom turnstiles[netip.Addr]
	hashing     *semaphore.Weighted
}

// NewGate keeps only salted keys of the password.
func NewGate(cfg Config) *Gate {
	hashers := max(runtime.GOMAXPROCS(0)/4, 1)
	g := &Gate{
		required: cfg.Required, policy: cfg.Policy, logger: cfg.Logger, denials: rate.NewLimiter(1, 10),
		verify: cfg.Verify, maxSession: cfg.MaxSession,
		seed: maphash.MakeSeed(), guessing: turnstiles[uint64]{width: 1},
		hashingFrom: turnstiles[netip.Addr]{width: hashers}, hashing: semaphore.NewWeighted(int64(hashers)),
	}
	if g.policy == nil {
		empty := new(Policy)
		g.policy = func() *Policy { return empty }
	}
	if g.logger == nil {
		g.logger = slog.New(slog.DiscardHandler)
	}
	if cfg.AdminPassword != "" {
		g.admin = Passwords{}
		for _, m := range Mechanisms {
			salt, salted := m.saltAnew(cfg.AdminPassword)
			g.admin[m] = m.credential(usualIterations, salt, salted)
		}
	}
	return g
}

// Required reports whether authentication is on.
func (g *Gate) Required() bool { return g.required }

// hasHadDenials stays true once it is, since a group that has hidden topics from
// its members goes on asking what each may see.
func (g *Gate) hasHadDenials() bool {
	if !g.denying.Load() && g.policy().indexed().denies {
		g.denying.Store(true)
	}
	return g.denying.Load()
}

// Identify returns the identity of a user at an IP address.
func Identify(user, host string) Identity {
	addr, _ := netip.ParseAddr(host)
	return Identity{user, addr.Unmap().WithZone("")}
}

// Rights returns those of someone whom the caller vouches for.
func (g *Gate) Rights(who Identity) *Rights { return &Rights{Identity: who, gate: g} }

// Authorize checks a password, and then a right. A wrong password is
// SASL_AUTHENTICATION_FAILED, and is slowed like that of any login.
func (g *Gate) Authorize(ctx context.Context, user, password, host string, op Operation, kind Kind, name string) error {
	rights, err := g.checkPassword(ctx, Identify(user, host), password)
	if err != nil {
		return err
	}
	return rights.Check(op, kind, name)
}

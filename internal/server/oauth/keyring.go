package oauth

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

const (
	// refreshEvery bounds how long a key works after the provider has withdrawn it.
	refreshEvery = 5 * time.Minute
	// No tokens can cause more than a burst of fetches, and then one in each fetchGap.
	fetchGap     = 5 * time.Second
	fetchBurst   = 3
	fetchTimeout = 10 * time.Second
	// keyWait is how long a token waits for its key. It is within the time to log in.
	keyWait = 8 * time.Second
)

var (
	retries       = notify.Backoff{Min: fetchGap, Max: time.Minute}
	errUnknownKey = errors.New("the token is not signed by any key that the provider publishes")
)

type key struct {
	jose.JSONWebKey
	withdrawn atomic.Bool
}

func (k *key) is(other jose.JSONWebKey) bool {
	public, ok := k.Key.(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(other.Key) && k.KeyID == other.KeyID && k.Algorithm == other.Algorithm
}

// keyring follows a provider's keys. It stands in for the library's key set, which
// asks the provider at every bad token, and never notices a withdrawal by itself.
type keyring struct {
	keys atomic.Pointer[[]*key] // of the last fetch that succeeded
	next atomic.Pointer[fetch]  // has yet to begin
	wake chan struct{}

	stop    context.CancelFunc
	running sync.WaitGroup
}

type fetch struct {
	done   chan struct{}
	failed bool // set before done is closed
}

type keySource func(context.Context) ([]jose.JSONWebKey, error)

func startKeyring(source keySource, logger *slog.Logger) *keyring {
	ctx, stop := context.WithCancel(context.Background())
	r := &keyring{wake: make(chan struct{}, 1), stop: stop}
	r.keys.Store(new([]*key))
	r.next.Store(&fetch{done: make(chan struct{})})
	r.running.Go(func() { r.follow(ctx, source, logger) })
	return r
}

func (r *keyring) close() {
	r.stop()
	r.running.Wait()
}

func (r *keyring) follow(ctx context.Context, source keySource, logger *slog.Logger) {
	pace := rate.NewLimiter(rate.Every(fetchGap), fetchBurst)
	for failures := 0; pace.Wait(ctx) == nil; {
		select {
		case <-r.wake: // this fetch serves whoever asked
		default:
		}
		current := r.next.Swap(&fetch{done: make(chan struct{})})
		attempt, cancel := context.WithTimeout(ctx, fetchTimeout)
		published, err := source(attempt)
		cancel()
		pause := refreshEvery
		if err == nil {
			if changed := r.replace(published); len(published) == 0 {
				logger.Warn("the OAuth provider publishes no usable key, so all tokens are refused")
			} else if changed || failures > 0 {
				logger.Info("read the OAuth provider's keys", "keys", len(published))
			}
			failures = 0
		} else if ctx.Err() == nil {
			failures++
			pause = retries.Delay(failures)
			logger.Warn("cannot read the OAuth provider's keys", "cause", fmt.Sprintf("%.500v", err), "keys_in_use", len(*r.keys.Load()))
		}
		current.failed = err != nil
		close(current.done)
		notify.Sleep(ctx, pause, r.wake)
	}
}

// replace keeps the keys that are still published, since sessions watch them.
func (r *keyring) replace(published []jose.JSONWebKey) (changed bool) {
	old, kept := *r.keys.Load(), []*key{}
	for _, p := range published {
		if i := slices.IndexFunc(old, func(k *key) bool { return k.is(p) }); i >= 0 {
			kept = append(kept, old[i])
		} else {
			kept = append(kept, &key{JSONWebKey: p})
		}
	}
	r.keys.Store(&kept)
	for _, k := range old {
		k.withdrawn.Store(!slices.Contains(kept, k))
	}
	return !slices.Equal(old, kept)
}

// verify calls a key unknown only after a fetch that began once the token had
// arrived, so the first token of a new key is never refused.
func (r *keyring) verify(ctx context.Context, raw string) (payload []byte, signer *key, err error) {
	var allowed []jose.SignatureAlgorithm
	for _, name := range algorithms {
		allowed = append(allowed, jose.SignatureAlgorithm(name))
	}
	signed, err := jose.ParseSignedCompact(raw, allowed)
	if err != nil {
		return nil, nil, errUnknownKey
	}
	fresh := r.next.Load()
	if payload, signer = r.find(signed); signer != nil {
		return payload, signer, nil
	}
	notify.Poke(r.wake)
	ctx, cancel := context.WithTimeout(ctx, keyWait)
	defer cancel()
	err = access.ErrNoVerdict
	select {
	case <-fresh.done:
		if !fresh.failed {
			err = errUnknownKey
		}
	case <-ctx.Done():
	}
	if payload, signer = r.find(signed); signer != nil {
		err = nil
	}
	return payload, signer, err
}

func (r *keyring) find(signed *jose.JSONWebSignature) (payload []byte, signer *key) {
	header := signed.Signatures[0].Header
	for _, k := range *r.keys.Load() {
		if header.KeyID != "" && k.KeyID != header.KeyID || k.Algorithm != "" && k.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := signed.Verify(k.Key); err == nil {
			return payload, k
		}
	}
	return nil, nil
}

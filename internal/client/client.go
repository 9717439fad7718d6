// Package client holds the kgo settings that the SDK, the command line and
// the benchmarks share.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/plugin/kslog"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	// DefaultBroker is where "raftwood dev" listens first.
	DefaultBroker = "127.0.0.1:9092"

	defaultID = "raftwood"

	// MaxBatchBytes is the largest record batch that a topic can be set to take.
	MaxBatchBytes = 64 << 20

	// A client that lost its leader asks for the new one every metadataMinAge,
	// and retries within maxBackoff: together they bound how long after an
	// election it resumes.
	metadataMinAge = 50 * time.Millisecond
	minBackoff     = 10 * time.Millisecond
	maxBackoff     = 200 * time.Millisecond

	// metadataMaxAge is how soon added partitions are noticed.
	metadataMaxAge = 10 * time.Second

	dialTimeout    = 3 * time.Second
	connectTimeout = 15 * time.Second
	secondLook     = 2 * time.Second
	produceTimeout = 5 * time.Second
	requestRetries = 60
)

// Config says how to reach a cluster.
type Config struct {
	Brokers []string // host:port; empty means DefaultBroker
	ID      string   // the client id that brokers see; empty means "raftwood"

	Credentials *credentials.Credentials // nil means the environment's
	Logger      *slog.Logger             // nil means silence

	// Options are the user's. They override the shared ones, and yield to the credentials, so
	// that a dialer cannot turn TLS off, and to those that Connect's caller gives.
	Options []kgo.Opt
}

func (c Config) brokers() []string {
	var brokers []string
	for _, broker := range c.Brokers {
		if broker = strings.TrimSpace(broker); broker != "" {
			brokers = append(brokers, broker)
		}
	}
	if len(brokers) == 0 {
		return []string{DefaultBroker}
	}
	return brokers
}

// Connect returns a client once a broker has answered it. Options in extra
// override the shared ones.
func Connect(ctx context.Context, cfg Config, extra ...kgo.Opt) (*kgo.Client, error) {
	secure, err := Secure(cfg.Credentials)
	if err != nil {
		return nil, err
	}
	var logging []kgo.Opt
	if cfg.Logger != nil {
		logging = append(logging, kgo.WithLogger(kslog.New(cfg.Logger)))
	}
	cl, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(cfg.brokers()...),
		kgo.ClientID(cmp.Or(cfg.ID, defaultID)),
		kgo.DialTimeout(dialTimeout),
		kgo.RetryBackoffFn(Backoff),
		kgo.RequestRetries(requestRetries),
		kgo.MetadataMinAge(metadataMinAge),
		kgo.MetadataMaxAge(metadataMaxAge),
		kgo.BrokerMaxWriteBytes(MaxBatchBytes + 64<<10),
		// Data ends the wait at once. It only delays a partition that is
		// resumed or assigned while a fetch is waiting.
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.FetchMaxBytes(16 << 20),
		kgo.DisableClientMetrics(),
		// A broker that dies just after accepting is no sign of a wrong setting.
		kgo.AlwaysRetryEOF(),
	}, logging, cfg.Options, secure, extra)...)
	if err != nil {
		return nil, err
	}
	if err := Ping(ctx, cl); err != nil {
		cl.Close()
		return nil, err
	}
	return cl, nil
}

// Ping tries each known broker once, and names the cause if none answers.
func Ping(ctx context.Context, cl *kgo.Client) error {
	bounded, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	err := cl.Ping(bounded)
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && bounded.Err() != nil {
		err = errors.New("no answer within " + connectTimeout.String())
	}
	seeds, _ := cl.OptValue(kgo.SeedBrokers).([]string)
	refusal := explainRefusal(cl, strings.Join(seeds, ","), err)
	if refusal == nil && (len(seeds) > 1 || hungUp(err)) {
		// kgo reports only on the last broker, which may be the one that is down, and does not say why one hung up.
		brief, cancel := context.WithTimeout(bounded, secondLook)
		defer cancel()
		if again, ok := errors.AsType[*RefusedError](Reach(brief, cl)); ok {
			refusal = again
		}
	}
	if refusal != nil {
		return refusal
	}
	return fmt.Errorf("no broker is reachable at %s: %w", strings.Join(seeds, ","), err)
}

// Reach tries every seed at once, so that a dead one delays nothing. If none
// serves cl, it prefers a RefusedError to other failures.
func Reach(ctx context.Context, cl *kgo.Client) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addresses, _ := cl.OptValue(kgo.SeedBrokers).([]string)
	seeds := cl.SeedBrokers()
	results := make(chan error, len(seeds))
	for _, seed := range seeds {
		go func() { results <- probe(ctx, cl, seed) }()
	}
	var refusal error
	for range seeds {
		if err = <-results; err == nil {
			return nil
		}
		refusal = cmp.Or(refusal, explainRefusal(cl, strings.Join(addresses, ","), err))
	}
	return cmp.Or(refusal, err)
}

// probe makes a request that needs the login, if there is one. A broker that hangs up on it, and yet
// answers ApiVersions, is not restarting but wants a login.
func probe(ctx context.Context, cl *kgo.Client, seed *kgo.Broker) error {
	metadata := func() error { return ask(ctx, cl, seed, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}) }
	err := metadata()
	if hungUp(err) && ask(ctx, cl, seed, kmsg.NewPtrApiVersionsRequest()) == nil {
		if err = metadata(); hungUp(err) {
			return errOnlyGreets
		}
	}
	return err
}

func hungUp(err error) bool { return errors.As(err, new(*kgo.ErrFirstReadEOF)) }

// ask asks up to three times while the failure names no cause, and prefers a hang-up to other such
// failures. kgo reports a failure before it closes the connection, so the next request can die with that one.
func ask(ctx context.Context, cl *kgo.Client, seed *kgo.Broker, req kmsg.Request) (vague error) {
	for range 3 {
		_, err := seed.Request(ctx, req)
		failure, _ := errors.AsType[net.Error](err)
		if err == nil || failure != nil && failure.Timeout() || causeOfRefusal(cl, err) != nil {
			return err
		}
		if !hungUp(vague) {
			vague = err
		}
	}
	return vague
}

// Backoff returns the pause after the given number of failures in a row, with jitter so that
// clients do not retry in step.
func Backoff(failures int) time.Duration {
	pause := notify.Backoff{Min: minBackoff, Max: maxBackoff}.Delay(failures)
	return pause - rand.N(pause/4)
}

// Retry calls try until it succeeds, fails for good, or ctx ends. In the last
// case the error holds both ctx's and the last failure that had another cause.
func Retry(ctx context.Context, transient func(error) bool, try func() error) error {
	var last error
	for failures := 1; ; failures++ {
		err := try()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil && last != nil:
			return fmt.Errorf("%w (last error: %w)", ctx.Err(), last)
		case ctx.Err() != nil || !transient(err):
			return err
		}
		last = err
		notify.Sleep(ctx, Backoff(failures), nil)
	}
}

package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

const maxConcurrency = 20_000

// Config sets up Run. Only Queue and Topics are needed.
type Config struct {
	// Brokers lists host:port of one or more brokers; the rest are found
	// through them. Default: 127.0.0.1:9092.
	Brokers []string

	// Credentials give the login and TLS. Default: those of the environment, as
	// credentials.Load reads them.
	Credentials *credentials.Credentials

	// ClientID names this program to the brokers. Default: "raftwood".
	ClientID string

	// Logger hears of connections, retries and changes of leader. Default: silence.
	Logger *slog.Logger

	// KafkaOptions go to the franz-go client underneath, for what no field covers, such as hooks.
	KafkaOptions []kgo.Opt

	// Queue names the workers that share Topics. It is a share group.
	Queue string

	// Topics hold the work. A topic that does not exist is read once it does.
	Topics []string

	// Concurrency is how many handlers run at once, up to 20,000. Default: 1.
	Concurrency int

	// Limit ends Run once so many records have been taken. Default: no limit.
	Limit int

	// Timeout ends a handler's context, with the cause ErrTimeout. If the handler
	// has not returned a second later, its record fails and its result is ignored.
	// It counts against Concurrency until it does return. Default: no limit.
	Timeout time.Duration

	// DrainTimeout is how long handlers may go on once Run's context has ended.
	// Then their own contexts end. Default: 30 s.
	DrainTimeout time.Duration

	// OnError hears of trouble that Run gets over, such as an acknowledgement
	// lost in a failover, or a handler's panic. It may be called concurrently.
	// Default: all go to Logger as warnings. Without one, panics, ErrTimeout and
	// ErrSettingDiffers go to the standard logger, and the rest nowhere.
	OnError func(error)

	// KeepSettings is for a tool that joins another program's queue. The fields
	// below that are zero then leave that program's settings as they are.
	KeepSettings bool

	// The rest are settings of the queue, and so of all its workers. Run stores
	// those that are not zero, and removes any others that workers stored before.
	// A value that an operator has set comes first: see ErrSettingDiffers.

	// MaxAttempts is after how many failures a record is dead. Default: 5.
	MaxAttempts int

	// Backoff is the wait after a first failure. It doubles with each further
	// one, up to MaxBackoff. Defaults: 1 s and 5 min.
	Backoff, MaxBackoff time.Duration

	// DeadLetters is the topic for dead records, created when first needed.
	// Default: the queue's name and ".dead".
	DeadLetters string

	// OrderByKey hands out records that share a key one at a time, in order.
	OrderByKey bool

	// Bindings choose the queue's records: those that match any of them, up to 64. The
	// queue takes all of a topic to which none applies. A record that it has passed
	// over does not come back when the bindings change.
	Bindings []Binding

	// JobIDWindow is for how long after a job has finished the queue still skips
	// messages with its JobID, up to 7 days. Default: 5 min.
	JobIDWindow time.Duration

	// Priority ranks some of Topics strictly, the most urgent first and any others
	// last: a topic's records wait while one before it has any.
	Priority []string

	// Weights, instead, gives topics that have records their turns in proportion, so
	// that none starves. A weight is 1 to 10,000. All other topics share a weight of 1.
	Weights map[string]int

	// Lock is how long a record stays with a worker that has gone silent.
	// Default: 30 s.
	Lock time.Duration

	// MaxHold is how long any worker may keep a record, including its wait for a
	// handler. The broker then takes it back. Default: no limit.
	MaxHold time.Duration
}

func (c Config) check() error {
	switch {
	case c.Queue == "":
		return errors.New("Config.Queue is empty")
	case len(c.Topics) == 0 || slices.Contains(c.Topics, ""):
		return errors.New("Config.Topics needs one or more names")
	case c.Concurrency < 0 || c.Concurrency > maxConcurrency:
		return fmt.Errorf("Config.Concurrency is %d, and must be from 0 to %d", c.Concurrency, maxConcurrency)
	case len(c.Priority) > 0 && len(c.Weights) > 0:
		return errors.New("set Config.Priority or Config.Weights, not both")
	case min(c.Limit, c.MaxAttempts) < 0 || min(c.DrainTimeout, c.Backoff, c.MaxBackoff, c.Lock, c.MaxHold, c.JobIDWindow, c.Timeout) < 0:
		return errors.New("a count or a duration in the Config is negative")
	}
	for _, name := range c.ranking().Topics {
		if !slices.Contains(c.Topics, name) {
			return fmt.Errorf("topic %q is ranked, but is not one that the worker reads", name)
		}
	}
	return cmp.Or(topicname.Check(c.Topics...), c.checkBindings())
}

func (c Config) ranking() queuemsg.Ranking {
	r := queuemsg.Ranking{Topics: slices.Clone(c.Priority)}
	for _, name := range slices.Sorted(maps.Keys(c.Weights)) {
		r.Topics, r.Weights = append(r.Topics, name), append(r.Weights, c.Weights[name])
	}
	return r
}

func (c Config) withDefaults() Config {
	c.Concurrency, c.DrainTimeout = max(c.Concurrency, 1), cmp.Or(c.DrainTimeout, 30*time.Second)
	if c.OnError == nil {
		c.OnError = func(err error) {
			if c.Logger != nil {
				c.Logger.Warn("the worker goes on after an error", "queue", c.Queue, "error", err)
			} else if errors.Is(err, errPanic) || errors.Is(err, ErrTimeout) || errors.Is(err, ErrSettingDiffers) {
				log.Print(err)
			}
		}
	}
	return c
}

// given returns the queue's settings that c has.
func (c Config) given() map[string]string {
	settings := map[string]string{}
	for name, d := range map[string]time.Duration{
		queuemsg.Backoff: c.Backoff, queuemsg.MaxBackoff: c.MaxBackoff, queuemsg.Lock: c.Lock, queuemsg.MaxHold: c.MaxHold,
		queuemsg.JobIDWindow: c.JobIDWindow,
	} {
		if d > 0 {
			settings[name] = strconv.FormatInt(max(1, d.Milliseconds()), 10) // 0 would turn it off
		}
	}
	if c.MaxAttempts > 0 {
		settings[queuemsg.MaxAttempts] = strconv.Itoa(c.MaxAttempts)
	}
	if c.DeadLetters != "" {
		settings[queuemsg.DeadLetters] = c.DeadLetters
	}
	if priority := c.ranking().String(); priority != "" {
		settings[queuemsg.Priority] = priority
	}
	if len(c.Bindings) > 0 {
		settings[queuemsg.Bindings] = routing.Format(c.spelledOut())
	}
	if c.OrderByKey {
		settings[queuemsg.Order] = "key"
	}
	return settings
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

const (
	defaultBroker = "127.0.0.1:9092"

	reachTimeout = 4 * time.Second  // for a first answer from any broker
	adminTimeout = 30 * time.Second // for a whole admin command
)

// remote is the cluster that a command's --brokers flag names.
type remote struct {
	brokers  []string
	clientID string // empty for the usual one
	credentialFlag
}

func newRemote(cmd *cobra.Command) *remote {
	r := new(remote)
	cmd.PersistentFlags().StringSliceVarP(&r.brokers, "brokers", "b", []string{defaultBroker}, "`HOST:PORT` of one or more brokers, separated by commas")
	r.addTo(cmd.PersistentFlags())
	return r
}

// conn is a connection to a cluster that has answered.
type conn struct {
	*admin.Client
	raw  *kgo.Client
	kadm *kadm.Client
}

// run returns the RunE of a command whose whole work is one call of do.
func (r *remote) run(fn func(ctx context.Context, a conn, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error { return fn(ctx, a, args) })
	}
}

// do connects, and runs fn within adminTimeout.
func (r *remote) do(ctx context.Context, fn func(context.Context, conn) error) error {
	for i, addr := range r.brokers {
		r.brokers[i] = strings.TrimSpace(addr)
	}
	if r.brokers = slices.DeleteFunc(r.brokers, func(addr string) bool { return addr == "" }); len(r.brokers) == 0 {
		return errors.New("--brokers is empty")
	}
	secure, err := r.options()
	if err != nil {
		return err
	}
	cl, err := kgo.NewClient(append(secure,
		kgo.SeedBrokers(r.brokers...),
		kgo.ClientID(cmp.Or(r.clientID, "raftwood"+delaymsg.ReaderSuffix)),
		client.OwnRequests(),
		kgo.DialTimeout(reachTimeout),
		kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(tries) * 25 * time.Millisecond }),
	)...)
	if err != nil {
		return fmt.Errorf("--brokers: %w", err)
	}
	defer cl.Close()

	limited, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	if err = r.reach(limited, cl); err == nil {
		err = fn(limited, conn{admin.Wrap(cl), cl, kadm.NewClient(cl)})
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return errInterrupted
	case err != nil && limited.Err() != nil:
		return fmt.Errorf("no result after %v; is a majority of the brokers up? (%w)", adminTimeout, err)
	}
	return err
}

// reach waits for a first answer from any broker.
func (r *remote) reach(ctx context.Context, cl *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	err := client.Reach(ctx, cl)
	if _, refused := errors.AsType[*client.RefusedError](err); refused {
		return r.withHint(err)
	} else if err == nil {
		return nil
	}
	if dial, ok := errors.AsType[*net.OpError](err); ctx.Err() != nil {
		err = fmt.Errorf("no answer within %v", reachTimeout)
	} else if ok {
		err = dial.Err
	}
	hint := ""
	if slices.Equal(r.brokers, []string{defaultBroker}) {
		hint = "; start a cluster with 'raftwood dev', or name one with --brokers"
	}
	return fmt.Errorf("cannot reach a broker at %s: %w%s", strings.Join(r.brokers, ","), err, hint)
}

// Package behalf keeps the Kafka clients with which the console and the HTTP API act for a
// user. Each logs in as that user, and may carry a voucher for the address that it acts from.
package behalf

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

// ErrClosed is returned by Connect after Close.
var ErrClosed = errors.New("the user's clients are closed")

// Address returns the IP address that a request comes from. It believes no header, since any
// client can send one.
func Address(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// Clients are those of one user, one for each voucher.
type Clients struct {
	// To must have Credentials, or the clients would take the broker's own from the environment.
	To      client.Config
	Options []kgo.Opt
	Limit   int // of the idle clients that are kept

	mu     sync.Mutex
	kept   []*Client // the longest idle first
	closed bool
}

// Client is judged by the brokers at one address.
type Client struct {
	*kgo.Client
	To client.Config // how it connects

	of      *Clients
	holders int // the calls that use it, and of while that keeps it; guarded by of.mu
}

// Connect returns the client for a voucher, which the caller must release.
func (all *Clients) Connect(ctx context.Context, voucher string) (_ *Client, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed {
		return nil, ErrClosed
	}
	c := &Client{To: all.config(voucher), of: all, holders: 1}
	if i := slices.IndexFunc(all.kept, func(kept *Client) bool { return kept.To.ID == c.To.ID }); i >= 0 {
		c = all.kept[i]
		all.kept = slices.Delete(all.kept, i, i+1)
	} else if c.Client, err = client.Connect(ctx, c.To, all.Options...); err != nil {
		return nil, err
	}
	if all.kept = append(all.kept, c); len(all.kept) > all.Limit {
		all.kept[0].letGo()
		all.kept = slices.Delete(all.kept, 0, 1)
	}
	c.holders++
	return c, nil
}

// Dedicated returns a client that nobody shares, for the caller to close. A long poll needs one,
// since it holds up its connection, and so does a share session, which ends with it.
func (all *Clients) Dedicated(ctx context.Context, voucher string) (*kgo.Client, error) {
	return client.Connect(ctx, all.config(voucher), all.Options...)
}

func (all *Clients) config(voucher string) client.Config {
	to := all.To
	to.ID = voucher + to.ID
	return to
}

// Close also cuts off the calls under way, but for those whose client it no longer keeps.
func (all *Clients) Close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.kept {
		c.Close()
	}
	all.kept, all.closed = nil, true
}

// Closed reports whether Close has been called.
func (all *Clients) Closed() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.closed
}

// Release gives back what Connect returned.
func (c *Client) Release() {
	c.of.mu.Lock()
	defer c.of.mu.Unlock()
	c.letGo()
}

func (c *Client) letGo() {
	if c.holders--; c.holders == 0 {
		c.Close()
	}
}

package tiering

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// probeCall asks a broker whether its store has the caller's probe.
var probeCall = rpc.JSON[probe, bool]("tiering.probe")

type probe struct {
	Broker int32  `json:"broker"`
	Text   string `json:"text"`
}

func (k *Keeper) probeKey(broker int32) string {
	return fmt.Sprint(k.claimsPrefix(), "probe-", broker)
}

// checkCommon fails unless a majority of the brokers have the same store as this one.
func (k *Keeper) checkCommon(ctx context.Context) error {
	p := probe{Broker: k.cfg.Host.ID(), Text: rand.Text()}
	if err := k.put(ctx, k.probeKey(p.Broker), p.Text); err != nil {
		return err
	}
	brokers := k.cfg.Controller.Image().Brokers()
	asking, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var sharing atomic.Int32
	var calls sync.WaitGroup
	for _, b := range brokers {
		calls.Go(func() {
			found := b.ID == p.Broker
			if !found && k.cfg.Host.Alive(b.ID) {
				found, _ = probeCall.Call(asking, k.cfg.Host, b.ID, p) // a broker that does not answer counts against
			}
			if found && int(sharing.Add(1)) > len(brokers)/2 {
				cancel()
			}
		})
	}
	calls.Wait()
	_ = k.delete(ctx, k.probeKey(p.Broker)) // the next probe replaces one that is left
	if n := int(sharing.Load()); n <= len(brokers)/2 {
		return fmt.Errorf("only %d of the %d brokers see what this one writes to %v: all need the same object store, so a folder must be on a shared file system", n, len(brokers), k.cfg.Store)
	}
	return nil
}

func (k *Keeper) serveProbe(ctx context.Context, p probe) (bool, error) {
	if k.cfg.Store == nil {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(k.ctx, cancel)()
	text, err := k.cfg.Store.Get(ctx, k.probeKey(p.Broker))
	if errors.Is(err, objects.ErrNotFound) {
		return false, nil
	}
	return err == nil && string(text) == p.Text, err
}

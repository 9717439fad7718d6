//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// join launches a new machine's broker, and does not wait for it to serve.
func (s *scene) join(id int32) {
	contacts := slices.DeleteFunc(slices.Clone(s.network.ids), func(id int32) bool {
		serving, _ := s.serving(id)
		return !serving
	})
	via := contacts[s.random.IntN(len(contacts))]
	s.note("broker %d joins through broker %d", id, via)
	s.processes.AddFlags(id, "--join", s.network.raft[via])
	s.launch(id)
	s.network.ids = append(s.network.ids, id)
}

// askLayout tries the running members in turn until one that is in touch with
// the controller gives an answer that check accepts.
func (s *scene) askLayout(what string, ask func(context.Context, *kgo.Client) (clustermsg.Layout, error), check func(clustermsg.Layout) error) (layout clustermsg.Layout) {
	s.t.Helper()
	cl, err := kgo.NewClient(kgo.SeedBrokers(s.network.addrs()...), client.OwnRequests(), kgo.RequestRetries(0))
	if err != nil {
		s.t.Fatal(err)
	}
	defer cl.Close()
	s.await(what, func() (err error) {
		ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second)
		defer cancel()
		if layout, err = ask(ctx, cl); err != nil {
			return err
		} else if !layout.Current {
			return errors.New("the broker is out of touch with the controller")
		}
		return check(layout)
	})
	return layout
}

// decommission returns once the drain has begun.
func (s *scene) decommission(id int32) {
	s.note("broker %d is decommissioned", id)
	s.processes.AllowExit(id)
	s.askLayout("a decommission to begin", func(ctx context.Context, cl *kgo.Client) (clustermsg.Layout, error) {
		return inspect.Decommission(ctx, cl, id, false)
	}, func(clustermsg.Layout) error { return nil })
}

// awaitLeaving returns once a broker has left and, unless it is dead, has said so and exited.
func (s *scene) awaitLeaving(id int32) {
	s.askLayout("a drain", inspect.Layout, func(l clustermsg.Layout) error {
		if !slices.Contains(l.Removed, id) {
			return fmt.Errorf("broker %d is still in %+v", id, l)
		}
		return nil
	})
	s.network.ids = s.network.others(id)
	if !s.down[id] {
		s.awaitFarewell(id)
	}
	s.note("broker %d has left", id)
}

func (s *scene) awaitFarewell(id int32) {
	s.await("a broker to exit", func() error {
		if !s.processes.Exited(id) || !strings.Contains(s.output(id), fmt.Sprintf("broker %d was decommissioned", id)) {
			return fmt.Errorf("broker %d runs on, or has not said why it stopped", id)
		}
		return nil
	})
}

// awaitBalance returns the layout once all members are in it, and nothing moves.
func (s *scene) awaitBalance() clustermsg.Layout {
	defer s.note("balanced")
	return s.askLayout("balance", inspect.Layout, func(l clustermsg.Layout) error {
		if l.Balancing || l.Moving > 0 || len(l.Brokers) != len(s.network.ids) {
			return fmt.Errorf("the layout is %+v", l)
		}
		return nil
	})
}

// visit has a broker join, and leave again before or after it has got its share. A
// broker is killed on the way in, and another on the way out.
func visit(s *scene) injury {
	guest := s.processes.addMachine(s.network)
	bounce := func() {
		s.linger(time.Second)
		id := s.network.ids[s.random.IntN(len(s.network.ids))]
		s.note("  killing broker %d", id)
		s.kill(id)
		s.linger(time.Second)
		s.restart(id)
	}
	s.join(guest)
	bounce()
	return injury{heal: func() {}, finish: func() {
		s.awaitServing(guest)
		s.decommission(guest)
		bounce()
		s.awaitLeaving(guest)
		s.awaitBalance()
	}}
}

package quota

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var alice = Client{"alice", "app"}

type cluster struct {
	*Ledger
	quotas atomic.Pointer[Table]
}

func newCluster() *cluster {
	c := new(cluster)
	c.Ledger = NewLedger(c.quotas.Load)
	return c
}

func (c *cluster) set(e Entity, kind Kind, rate float64) {
	c.quotas.Store(c.quotas.Load().With([]Quota{{Key{e, kind}, rate}}))
}

func TestPrecedenceAndSharing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := []struct {
			Entity
			otherID, otherUser bool // shares with alice
		}{
			{Entity{"alice", "app"}, false, false},
			{Entity{"alice", Default}, false, false},
			{Entity{"alice", ""}, true, false},
			{Entity{Default, "app"}, false, false},
			{Entity{Default, Default}, false, false},
			{Entity{Default, ""}, true, false},
			{Entity{"", "app"}, false, true},
			{Entity{"", Default}, false, true},
		}
		c := newCluster()
		for i, o := range order {
			c.set(o.Entity, Produce, float64(100+i))
		}
		c.set(Entity{"", Default}, Fetch, 7)
		for i, o := range order {
			if got, other := c.Rate(alice, Produce), c.Rate(alice, Fetch); got != float64(100+i) || other != 7 {
				t.Fatalf("%v should apply, and got the rates %v and %v", o.Entity, got, other)
			}
			c.Charge(alice, Produce, 1000)
			id, user := c.Delay(Client{"alice", "other"}, Produce) > 0, c.Delay(Client{"bob", "app"}, Produce) > 0
			if c.Delay(alice, Produce) == 0 || c.Delay(alice, Fetch) > 0 || id != o.otherID || user != o.otherUser {
				t.Errorf("%v: shared with another id: %t, with another user: %t", o.Entity, id, user)
			}
			c.set(o.Entity, Produce, 0)
		}
		if c.Rate(alice, Produce) != 0 || c.Delay(alice, Produce) != 0 {
			t.Error("a quota outlasted its removal")
		}
	})
}

func TestNoClientIDEscapesNoDefault(t *testing.T) {
	c := newCluster()
	c.set(Entity{"alice", ""}, Produce, 1)
	c.set(Entity{"alice", Default}, Produce, 2)
	c.set(Entity{"", Default}, Produce, 3)
	if a, b := c.Rate(Client{User: "alice"}, Produce), c.Rate(Client{User: "bob"}, Produce); a != 2 || b != 3 {
		t.Errorf("got the rates %v and %v", a, b)
	}
}

func TestWaitersShareTheRateInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.set(Entity{User: "alice"}, Produce, 1000)
		c.Charge(alice, Produce, 0)
		<-time.After(time.Hour) // which saves up no more than the burst
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
		defer cancel()
		c.Charge(alice, Produce, 1001)
		turns := make([]int, 20)
		var clients sync.WaitGroup
		for i := range turns {
			clients.Go(func() {
				for c.Wait(ctx, alice, Produce, 500) == nil {
					turns[i]++
				}
			})
		}
		synctest.Wait()
		if got := c.Delay(alice, Produce).Round(time.Second); got != 10*time.Second {
			t.Errorf("with 10 s of requests waiting, the delay is %v", got)
		}
		clients.Wait()
		if slices.Min(turns) != 10 || slices.Max(turns) != 10 {
			t.Errorf("200 turns were shared as %v", turns)
		}
		if got := c.Delay(alice, Produce); got > time.Second/2 {
			t.Errorf("those who gave up left a delay of %v", got)
		}
	})
}

func TestChangeReachesAWaiter(t *testing.T) {
	for name, change := range map[string]func(*cluster){
		"raised":    func(c *cluster) { c.set(Entity{User: "alice"}, Produce, 1e9) },
		"removed":   func(c *cluster) { c.set(Entity{User: "alice"}, Produce, 0) },
		"outranked": func(c *cluster) { c.set(Entity{"alice", "app"}, Produce, 1) },
		"refunded":  func(c *cluster) { c.Charge(alice, Produce, -1e6) },
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster()
			c.set(Entity{User: "alice"}, Produce, 1)
			c.Charge(alice, Produce, 1e6)
			began := time.Now()
			time.AfterFunc(time.Minute, func() { change(c) })
			if err := c.Wait(t.Context(), alice, Produce, 1); err != nil || time.Since(began).Truncate(time.Second) != time.Minute {
				t.Errorf("%s after a minute: the wait ended after %v with %v", name, time.Since(began), err)
			}
		})
	}
}

func TestADebtEndsWithItsQuotaThoughNobodyLooks(t *testing.T) {
	c, user := newCluster(), Entity{User: "alice"}
	c.set(user, Produce, 1)
	c.Charge(alice, Produce, 1e6)
	c.CountThrottled(alice, Produce, time.Second)
	if c.set(user, Produce, 2); c.Delay(alice, Produce) == 0 {
		t.Error("a change of rate has forgiven the debt")
	}
	c.set(user, Produce, 0)
	c.set(user, Produce, 2)
	if delay, throttled := c.Delay(alice, Produce), c.Throttled(); delay != 0 || len(throttled) > 0 {
		t.Errorf("a new quota begins with a delay of %v, and has throttled for %v", delay, throttled)
	}
}

func TestLaterChargesStarveNoWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.set(Entity{User: "alice"}, Request, 1)
		c.Charge(alice, Request, 1e6)
		ctx, cancel := context.WithTimeout(t.Context(), maxRequestDebt+time.Second)
		defer cancel()
		go func() {
			for tick := time.Tick(time.Second); ; {
				select {
				case <-tick:
					c.Charge(alice, Request, 5)
				case <-ctx.Done():
					return
				}
			}
		}()
		if err := c.Wait(ctx, alice, Request, 0); err != nil {
			t.Error(err)
		}
	})
}

func TestAnyNumberOfClientsTakesBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.set(Entity{Default, Default}, Produce, 10)
		taken := 0
		for i := range maxBuckets + 1000 {
			if c.Take(Client{"mallory", strconv.Itoa(i)}, Produce, 100) {
				taken++
			}
		}
		if taken != maxBuckets+1 || !c.Take(alice, Produce, 100) {
			t.Errorf("a flood of ids had %d turns, or took another user's", taken)
		}
		for i := range maxBuckets + 1000 {
			c.Charge(Client{User: strconv.Itoa(i)}, Produce, 11)
		}
		if len(c.buckets) != 2*maxBuckets+1 {
			t.Errorf("there are %d buckets", len(c.buckets))
		}
		<-time.After(5 * time.Second)
		if c.Charge(Client{"new", "new"}, Produce, 1); c.Delay(alice, Produce) == 0 {
			t.Error("a debt was swept away")
		}
		<-time.After(time.Hour)
		if c.Charge(Client{"newer", "new"}, Produce, 1); len(c.buckets) != 1 {
			t.Errorf("%d buckets are kept for one client", len(c.buckets))
		}
	})
}

func TestTableSurvivesASnapshot(t *testing.T) {
	all := []Quota{{Key{Entity{"", Default}, Request}, 0.5}, {Key{Entity{"a", "b"}, Produce}, 1 << 60}}
	data, err := json.Marshal((*Table)(nil).With(all))
	var read *Table
	if err := errors.Join(err, json.Unmarshal(data, &read)); err != nil || !slices.Equal(read.All(), all) {
		t.Errorf("%s became %v, %v", data, read.All(), err)
	}
}

func TestCPUMeterCountsWorkAndNoWait(t *testing.T) {
	var m CPUMeter
	spin := func() {
		for from := threadNanos(); threadNanos()-from < int64(10*time.Millisecond); {
		}
	}
	if got := m.Run(spin); got < 1 {
		t.Errorf("10 ms of work cost %v", got)
	}
	if got := m.Run(func() { <-time.After(100 * time.Millisecond) }); got > 5 {
		t.Errorf("a wait of 100 ms cost %v", got)
	}
	var nest func(depth int)
	nest = func(depth int) {
		if depth < maxMeasured {
			m.Run(func() { nest(depth + 1) })
		} else if got := m.Run(spin); got <= 0 || got >= 1 {
			t.Errorf("a run beyond the limit cost %v, which is not the average", got)
		}
	}
	nest(0)
}

package tiering

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
)

// minRetry is the first pause after a check has failed.
const minRetry = 50 * time.Millisecond

// claimant is the goroutine that checks the cluster's claim, and takes it through its steps.
type claimant struct {
	*Keeper
	atStart controller.StoreClaim // as this broker found it

	image *controller.Image
	// newest is the tiered topic that was created last, or nil if there has been none.
	newest *controller.Topic
	// common holds the ids of the brokers, as of when most of them were last seen to share the store.
	common []int32
	// proposed is the token of this broker's latest proposal. waiting is that of another broker's,
	// and waitingSince when this one first saw it.
	proposed, waiting string
	waitingSince      time.Time
}

func (c *claimant) run() {
	c.image = new(controller.Image)
	backoff := notify.Backoff{Min: min(minRetry, c.checkInterval()), Max: c.checkInterval()}
	warnings := rate.Sometimes{Interval: time.Minute}
	for failures := 0; c.ctx.Err() == nil; {
		c.follow(c.cfg.Controller.Image())
		claim := c.image.StoreClaim()
		if claim.Version == 0 && c.newest == nil {
			c.pause(nil)
			continue
		}
		switch err := c.check(claim); {
		case c.ctx.Err() != nil:
		case errors.Is(err, errClaimMoved):
		case err == nil:
			failures = 0
			c.pause(time.After(c.checkInterval()))
		default:
			c.standing.Store(&standing{problem: err})
			if failures++; failures > 1 {
				warnings.Do(func() { c.cfg.Logger.Warn("this broker neither uploads nor evicts records", "error", err) })
			}
			c.pause(time.After(backoff.Delay(failures)))
		}
	}
}

// follow moves on to img, and reports whether that calls for a check.
func (c *claimant) follow(img *controller.Image) bool {
	news := img.StoreClaim().Version != c.image.StoreClaim().Version || len(img.Brokers()) != len(c.image.Brokers())
	for was, is := range img.Changed(c.image) {
		if is != nil && is.Tiered && (c.newest == nil || is.Partitions[0].Group > c.newest.Partitions[0].Group) {
			c.newest, news = is, true
		} else if was != nil && was.Tiered && (is == nil || !is.Tiered) {
			news = true // the cluster may now be free to change stores
		}
		if was != nil && mayHaveObjects(was) && (is == nil || is.ID != was.ID) {
			c.deletedTopics.Add(1)
		}
	}
	c.image = img
	return news
}

// pause returns at the timeout, which may be nil, or when there is another reason for a check.
func (c *claimant) pause(timeout <-chan time.Time) {
	for {
		img, newer := c.cfg.Controller.Watch()
		if img != c.image && c.follow(img) {
			return
		}
		select {
		case <-newer:
			continue
		case <-timeout:
		case <-c.recheck:
		case <-c.ctx.Done():
		}
		return
	}
}

// check looks at the store, publishes the broker's standing, and takes the next step that claim needs.
func (c *claimant) check(claim controller.StoreClaim) error {
	found, err := c.look(c.ctx, claim)
	if err != nil {
		return err
	}
	pending := claim.Next != controller.Claim{}
	// A claim that was there at the start may be that of the cluster from which this one was copied.
	renewed := claim.Held != c.atStart.Held && claim.Held != c.atStart.Next
	switch {
	case !found.held && c.image.NeedsClaimedStore():
		return c.otherStore(claim.Held)
	case !found.held:
		return c.claimAfresh(claim)
	case found.foreign || claim.Shared || !renewed:
		c.standing.Store(new(standing))
	default:
		if err := c.checkStillCommon(); err != nil {
			return err
		}
		c.standing.Store(&standing{seen: claim.Held})
	}
	switch {
	case found.foreign && !claim.Shared, claim.Shared && !pending:
		return c.fork(claim)
	case pending && c.mayComplete(claim.Next):
		return c.complete(claim)
	case !pending && (!renewed || c.newest != nil && !claim.Held.Covers(c.newest)):
		return c.propose(claim, controller.ClaimRenew)
	}
	return nil
}

// checkStillCommon repeats checkCommon after a start or a change of members. Otherwise a folder that
// only the first broker has would go on taking the records of a cluster that has grown.
func (c *claimant) checkStillCommon() error {
	var members []int32
	for _, b := range c.image.Brokers() {
		members = append(members, b.ID)
	}
	if len(members) > 1 && !slices.Equal(members, c.common) {
		if err := c.checkCommon(c.ctx); err != nil {
			return err
		}
	}
	c.common = members
	return nil
}

// claimAfresh makes this broker's store the cluster's, which has no records in any other.
func (c *claimant) claimAfresh(claim controller.StoreClaim) error {
	c.standing.Store(&standing{problem: c.standing.Load().problem})
	first := claim.Held == controller.Claim{} && claim.Next != controller.Claim{}
	if first && !c.mayComplete(claim.Next) {
		return nil
	}
	if !first || claim.Next.Token != c.proposed {
		if err := c.checkCommon(c.ctx); err != nil {
			return err
		}
	}
	if first {
		return c.complete(claim)
	}
	return c.propose(claim, controller.ClaimAfresh)
}

// fork tells any other copy of the cluster to leave the owner's objects alone, and takes a new owner.
func (c *claimant) fork(claim controller.StoreClaim) error {
	if err := c.put(c.ctx, c.sharedKey(claim.Held), claimText); err != nil {
		return err
	}
	return c.propose(claim, controller.ClaimFork)
}

// mayComplete leaves a proposal to the broker that made it, unless that one seems to have failed. So
// when the brokers are split between two copies of a store, only one copy gets the next claim.
func (c *claimant) mayComplete(next controller.Claim) bool {
	if c.waiting != next.Token {
		c.waiting, c.waitingSince = next.Token, time.Now()
	}
	return next.Token == c.proposed || time.Since(c.waitingSince) >= max(c.checkInterval(), time.Second)
}

func (c *claimant) complete(claim controller.StoreClaim) error {
	if err := c.put(c.ctx, c.claimKey(claim.Next), claimText); err != nil {
		return err
	}
	err := c.submit(controller.ClaimStore{Step: controller.ClaimHold, Version: claim.Version})
	if err == nil && claim.Shared {
		c.cfg.Logger.Warn("this cluster was copied, restored or recovered, so the objects that it has stored so far are kept; " +
			"if no other copy of it needs them, run 'raftwood cluster reclaim'")
	}
	return err
}

func (c *claimant) propose(claim controller.StoreClaim, step controller.ClaimStep) error {
	var owner [8]byte
	rand.Read(owner[:])
	c.proposed = rand.Text()
	return c.submit(controller.ClaimStore{Step: step, Version: claim.Version, Owner: binary.BigEndian.Uint64(owner[:]), Token: c.proposed})
}

func (c *claimant) submit(op controller.ClaimStore) error {
	ctx, cancel := context.WithTimeout(c.ctx, callTimeout)
	defer cancel()
	err := c.cfg.Controller.Submit(ctx, []controller.Operation{{ClaimStore: &op}}, controller.Options{})[0]
	if errors.Is(err, kerr.InvalidUpdateVersion) && c.cfg.Controller.Image() != c.image {
		return errClaimMoved
	}
	return err
}

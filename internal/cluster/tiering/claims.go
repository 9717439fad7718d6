package tiering

import (
	"context"
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/cluster/controller"
)

// claimText is the content of a claim, for an operator who comes across it. Only its key counts.
const claimText = "A Raftwood cluster recognises its object store by the names in this folder. Keep them.\n"

// errClaimMoved means that the cluster's claim changed during a check, which must start over.
var errClaimMoved = errors.New("the cluster's claim on the object store has changed")

func (k *Keeper) claimsPrefix() string { return k.root + "claims/" }

func (k *Keeper) ownerPrefix(c controller.Claim) string {
	return fmt.Sprintf("%s%016x/", k.claimsPrefix(), c.Owner)
}

// serialPrefix sorts after the owner's earlier claims, and before c and its later ones.
func (k *Keeper) serialPrefix(c controller.Claim) string {
	return fmt.Sprintf("%s%020d", k.ownerPrefix(c), c.Serial)
}

func (k *Keeper) claimKey(c controller.Claim) string { return k.serialPrefix(c) + "-" + c.Token }

// sharedKey sorts after all the claims of c's owner.
func (k *Keeper) sharedKey(c controller.Claim) string { return k.ownerPrefix(c) + "shared" }

func (k *Keeper) otherStore(held controller.Claim) error {
	return fmt.Errorf("%v is not the cluster's object store, or has been emptied: it lacks %s", k.cfg.Store, k.claimKey(held))
}

// finding is what the store shows of a cluster's claim.
type finding struct {
	held    bool // the claim is there
	foreign bool // so is a mark, or a claim that is no older, which this cluster did not put there
}

// look searches the store for claim.Held. That takes one request.
func (k *Keeper) look(ctx context.Context, claim controller.StoreClaim) (f finding, err error) {
	if claim.Held == (controller.Claim{}) {
		return f, nil
	}
	for object, err := range k.list(ctx, k.ownerPrefix(claim.Held), k.serialPrefix(claim.Held)) {
		switch {
		case err != nil:
			return f, fmt.Errorf("cannot list the object store %v: %w", k.cfg.Store, err)
		case object.Key == k.claimKey(claim.Held):
			f.held = true
		case object.Key != k.claimKey(claim.Next):
			f.foreign = true
		}
		if f.foreign && object.Key >= k.claimKey(claim.Held) {
			break
		}
	}
	if f.foreign { // or else this broker's image is stale
		err = k.confirm(ctx, claim)
	}
	return f, err
}

// confirm checks with the controller's leader that claim is current. On return the image holds all
// that was committed before the call.
func (k *Keeper) confirm(ctx context.Context, claim controller.StoreClaim) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := k.cfg.Controller.Sync(ctx); err != nil {
		return err
	}
	if k.claim().Version != claim.Version {
		return errClaimMoved
	}
	return nil
}

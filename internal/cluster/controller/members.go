package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/replication"
)

// membersRetry is the pause after the list of brokers could not be stored.
const membersRetry = time.Second

// SendPlacement passes p's target assignment, if it has one, to this broker's replica.
func (p Partition) SendPlacement(host *replication.Host) error {
	if p.TargetAssignment.Epoch == 0 {
		return nil
	}
	return host.Place(p.Group, replication.Placement{Epoch: p.TargetAssignment.Epoch, Voters: p.TargetAssignment.Voters, NonVoters: p.TargetAssignment.Learners})
}

// syncHost keeps the host's list of brokers, feature level and copy rate, and the controller's
// own group, in step with the image.
func (c *Controller) syncHost(ctx context.Context, logger *slog.Logger) {
	for ctx.Err() == nil {
		img, newer := c.Watch()
		c.host.SetCopyRate(img.Settings().CopyRate)
		err := c.host.SetMembers(img.members())
		if err == nil {
			err = errors.Join(img.Quorum().SendPlacement(c.host), c.host.SetFeatureLevel(img.FeatureLevel()))
		}
		if err != nil {
			logger.Error("cannot record the cluster's brokers; trying again", "error", err)
			notify.Sleep(ctx, membersRetry, nil)
			continue
		}
		select {
		case <-newer:
		case <-ctx.Done():
		}
	}
}

func (img *Image) members() replication.Members {
	members := replication.Members{Version: img.membership.Leap + img.membership.Changed, Addrs: map[int32]string{}, Removed: img.Removed()}
	for id, b := range img.brokers {
		members.Addrs[id] = b.Raft
	}
	return members
}

// admit asks the leader to add a broker that has sent this one a join request.
func (c *Controller) admit(ctx context.Context, a replication.JoinRequest) error {
	rep, err := c.callAndCatchUp(ctx, request{Register: &Broker{ID: a.ID, Raft: a.Addr, Folder: a.Folder}, Joining: true})
	if err == nil && len(rep.Refusals) > 0 {
		return fmt.Errorf("%w: %s", replication.ErrRefused, rep.Refusals[0].Message)
	}
	return err
}

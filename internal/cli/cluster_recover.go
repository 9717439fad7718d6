package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

const (
	// recoveryTimeout is how long the command waits for the brokers to finish a recovery.
	recoveryTimeout       = 10 * time.Minute
	recoveryRetryInterval = 200 * time.Millisecond
)

func recoverCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover ID...",
		Short: "Recover a cluster that has permanently lost a majority",
		Long: `Recover a cluster that has permanently lost a majority of its controller's voters or
of a partition's replicas. Name all the lost brokers, and start all the others. Each
partition without a majority continues from its most complete surviving replica, which
may lack acknowledged records. The lost brokers can never rejoin.

The command prints its plan, and asks before it acts. If it is interrupted, run it again.`,
		Example: "  raftwood cluster recover 2 3 --dry-run\n  raftwood cluster recover 2 3",
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "print the plan, and change nothing")
	yes := cmd.Flags().Bool("yes", false, "act without asking")
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		lost := make([]int32, len(args))
		for i, arg := range args {
			if lost[i], err = brokerID(arg); err != nil {
				return err
			}
		}
		r.clientID = clustermsg.OperatorClient
		var plan *clustermsg.Plan
		err = r.do(cmd.Context(), func(ctx context.Context, a conn) (err error) {
			plan, err = inspect.PlanRecovery(ctx, a.raw, lost)
			return err
		})
		if err == nil {
			err = r.checkLostBrokersAreDown(cmd.Context(), plan)
		}
		if err != nil {
			return err
		}
		if err := show(plan, func(t table) { drawPlan(t, plan) }); err != nil || *dryRun || plan.Done {
			return err
		}
		if !*yes {
			if err := confirm(cmd, fmt.Sprintf("Brokers %s will be removed for good.", cellText(plan.Lost))); err != nil {
				return err
			}
		}
		if err := r.recover(cmd.Context(), plan.Lost, cmd.ErrOrStderr()); err != nil {
			return fmt.Errorf("%w; run this command again to finish the recovery", err)
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Recovered without brokers %s. Add brokers with new ids, and the replicas grow back.\n", cellText(plan.Lost))
		return nil
	}
	return cmd
}

// checkLostBrokersAreDown dials each lost broker at its last client address. One that answers
// is only cut off from the survivors, and may be part of a majority that still takes writes.
func (r *remote) checkLostBrokersAreDown(ctx context.Context, plan *clustermsg.Plan) error {
	var probes errgroup.Group
	for _, addr := range plan.LostAt {
		lost := *r
		lost.brokers = []string{addr}
		probes.Go(func() error {
			var found kadm.Metadata
			_ = lost.do(ctx, func(ctx context.Context, a conn) (err error) { // fails if the broker is really lost
				found, err = a.kadm.BrokerMetadata(ctx)
				return err
			})
			for _, b := range found.Brokers {
				if found.Cluster == plan.Cluster && slices.Contains(plan.Lost, b.NodeID) {
					return fmt.Errorf("cannot recover: %s says that broker %d is running, though the survivors cannot reach it; mend the network, or stop it", addr, b.NodeID)
				}
			}
			return nil
		})
	}
	return probes.Wait()
}

// recover repeats the request until the recovery has finished, since it can outlast one request's timeout.
func (r *remote) recover(ctx context.Context, lost []int32, progress io.Writer) error {
	var reported string
	for began := time.Now(); ; {
		err := r.do(ctx, func(ctx context.Context, a conn) error { return inspect.Recover(ctx, a.raw, lost) })
		if !kerr.IsRetriable(err) || time.Since(began) > recoveryTimeout {
			return err
		}
		if text := oneLine(strings.TrimPrefix(err.Error(), "cannot recover: ")); text != reported {
			reported = text
			fmt.Fprintln(progress, "Not finished yet:", text)
		}
		if !notify.Sleep(ctx, recoveryRetryInterval, nil) {
			return errInterrupted
		}
	}
}

var outcomeWords = map[clustermsg.Outcome]string{
	clustermsg.Unharmed: "has its majority",
	clustermsg.Whole:    "loses nothing",
	clustermsg.MayLose:  "may lose later writes",
	clustermsg.Empty:    "loses everything",
}

func drawPlan(t table, plan *clustermsg.Plan) {
	t.row("Lost", plan.Lost)
	t.row("Survivors", plan.Survivors)
	if plan.Done {
		t.row("Recovery", "nothing is left to do")
		return
	} else if plan.Begun {
		t.row("Recovery", "has begun, and must be finished")
	}
	controller := outcomeWords[plan.Controller.Outcome]
	if c := plan.Controller; c.From != nil {
		controller = fmt.Sprintf("%s: it goes on from broker %d, last written %s", controller, *c.From, lastWriteText(c))
	}
	t.row("Controller", controller)
	t.row("Partitions with a majority", plan.Unharmed)
	t.row("Partitions without", len(plan.Partitions))
	if len(plan.Partitions) > 0 {
		t.row()
		t.row("TOPIC", "PARTITION", "REPLICAS", "TAKEN FROM", "LAST WRITE", "KEPT UP TO", "NEXT OFFSET", "OUTCOME")
	}
	// The coordinators' partitions come first, so that the user's topics are printed next to the prompt.
	for _, internal := range []bool{true, false} {
		for _, p := range plan.Partitions {
			if p.Internal == internal {
				t.row(p.Topic, p.Partition, p.Replicas, p.From, lastWriteText(p.GroupPlan), p.End, p.Next, outcomeWords[p.Outcome])
			}
		}
	}
	if len(plan.Strays) > 0 {
		t.row()
		t.row("BROKER", "UNKNOWN TO THE CONTROLLER, AND KEPT AS")
	}
	for _, stray := range plan.Strays {
		t.row(stray.Broker, stray.Folder)
	}
}

func lastWriteText(g clustermsg.GroupPlan) string {
	if g.LastWrite == nil {
		return "-"
	}
	return g.LastWrite.Format(time.RFC3339)
}

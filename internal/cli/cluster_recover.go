package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/notify"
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
		r.clientID = admin.OperatorID
		var plan admin.RecoveryPlan
		err = r.do(cmd.Context(), func(ctx context.Context, a conn) (err error) {
			plan, err = a.PlanRecovery(ctx, lost...)
			return err
		})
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
		if err := r.recover(cmd.Context(), plan, cmd.ErrOrStderr()); err != nil {
			return fmt.Errorf("%w; run this command again to finish the recovery", err)
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Recovered without brokers %s. Add brokers with new ids, and the replicas grow back.\n", cellText(plan.Lost))
		return nil
	}
	return cmd
}

// recover repeats the request until the recovery has finished, since it can outlast one request's timeout.
func (r *remote) recover(ctx context.Context, plan admin.RecoveryPlan, progress io.Writer) error {
	var reported string
	for began := time.Now(); ; {
		err := r.do(ctx, func(ctx context.Context, a conn) error { return a.Recover(ctx, plan) })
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

var outcomeWords = map[admin.RecoveryOutcome]string{
	admin.Unharmed:     "has its majority",
	admin.LosesNothing: "loses nothing",
	admin.MayLose:      "may lose later writes",
	admin.LosesAll:     "loses everything",
}

func drawPlan(t table, plan admin.RecoveryPlan) {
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
				t.row(p.Topic, p.Partition, p.Replicas, p.From, lastWriteText(p.Recovery), p.End, p.Next, outcomeWords[p.Outcome])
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

func lastWriteText(g admin.Recovery) string {
	if g.LastWrite == nil {
		return "-"
	}
	return g.LastWrite.Format(time.RFC3339)
}

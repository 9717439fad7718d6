package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/gateway/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

const (
	// recoveryPatience is how long the command asks again while the brokers are at work.
	recoveryPatience = 10 * time.Minute
	recoveryPause    = 200 * time.Millisecond
)

func recoverCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover ID...",
		Short: "Go on without brokers that are lost for good, and a majority with them",
		Long: `Go on without brokers that are lost for good, and a majority with them. Name all
of those, and start all others. Whatever has no majority goes on from its most complete
replica, which may lack acknowledged records. The lost brokers can never return.

The command shows what survives, and asks before it acts. If it is cut short, run it again.`,
		Example:           "  raftwood cluster recover 2 3 --dry-run\n  raftwood cluster recover 2 3",
		Args:              operands,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "show what survives, and change nothing")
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
		err = r.do(cmd.Context(), func(ctx context.Context, a admin) (err error) {
			plan, err = inspect.PlanRecovery(ctx, a.raw, lost)
			return err
		})
		if err == nil {
			err = r.checkLost(cmd.Context(), plan)
		}
		if err != nil {
			return err
		}
		if err := show(plan, func(t table) { drawPlan(t, plan) }); err != nil || *dryRun || plan.Done {
			return err
		}
		if !*yes {
			if err := confirmRecovery(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr(), plan); err != nil {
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

// checkLost asks for the lost brokers where they last served clients. One that answers there
// is merely cut off from the survivors, and may be part of a majority that still takes writes.
func (r *remote) checkLost(ctx context.Context, plan *clustermsg.Plan) error {
	var probes errgroup.Group
	for _, addr := range plan.LostAt {
		lost := *r
		lost.brokers = []string{addr}
		probes.Go(func() error {
			var found kadm.Metadata
			_ = lost.do(ctx, func(ctx context.Context, a admin) (err error) { // a lost broker fails it
				found, err = a.BrokerMetadata(ctx)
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

func confirmRecovery(ctx context.Context, in io.Reader, prompt io.Writer, plan *clustermsg.Plan) error {
	fmt.Fprintf(prompt, "Brokers %s will be removed for good. Type yes to go on: ", cellText(plan.Lost))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n') // an input that ends has not said yes
		answer <- strings.TrimSpace(line)
	}()
	select {
	case <-ctx.Done():
		return errInterrupted
	case line := <-answer:
		if !isTerminal(in) {
			fmt.Fprintln(prompt)
		}
		if line != "yes" {
			return errors.New("nothing was changed: answer yes, or give --yes")
		}
		return nil
	}
}

// recover asks until the brokers have finished, since each request has a time limit.
func (r *remote) recover(ctx context.Context, lost []int32, progress io.Writer) error {
	var reported string
	for began := time.Now(); ; {
		err := r.do(ctx, func(ctx context.Context, a admin) error { return inspect.Recover(ctx, a.raw, lost) })
		if !kerr.IsRetriable(err) || time.Since(began) > recoveryPatience {
			return err
		}
		if text := oneLine(strings.TrimPrefix(err.Error(), "cannot recover: ")); text != reported {
			reported = text
			fmt.Fprintln(progress, "Not finished yet:", text)
		}
		select {
		case <-time.After(recoveryPause):
		case <-ctx.Done():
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
	// The coordinators' partitions come first, so that the user's are nearest to the question.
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

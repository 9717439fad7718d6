package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
)

// drainLogInterval is the least time between progress lines when the output is not a terminal.
const drainLogInterval = 5 * time.Second

func decommissionCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "decommission ID",
		Short: "Move all replicas off a broker, and remove it from the cluster",
		Long: `Move all replicas off a broker, and remove it from the cluster for good. A broker
that is running then exits. The replicas of one that is dead are copied from the others.

The cluster does the work, so it continues if this command is stopped. Run the command
again to watch it. --cancel keeps the broker, which gets its share of replicas back.`,
		Example: "  raftwood cluster decommission 4\n  raftwood cluster decommission 4 --cancel",
	}
	cancel := cmd.Flags().Bool("cancel", false, "stop the decommission, and keep the broker")
	noWait := cmd.Flags().Bool("no-wait", false, "return once the decommission has begun")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := brokerID(args[0])
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		var waited error
		err = r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if *cancel {
				err := a.CancelDecommission(ctx, id)
				if err == nil {
					fmt.Fprintf(out, "Broker %d stays in the cluster\n", id)
				}
				return err
			}
			drain, err := a.Decommission(ctx, id)
			switch {
			case err != nil:
			case *noWait && !drain.Done:
				fmt.Fprintf(out, "Broker %d is being decommissioned\n", id)
			default:
				// A drain can outlast adminTimeout, so only the individual requests have a timeout.
				if waited = a.awaitDrain(cmd.Context(), drain, cmd.ErrOrStderr()); waited == nil {
					fmt.Fprintf(out, "Broker %d is decommissioned\n", id)
				}
			}
			return err
		})
		return errors.Join(err, waited)
	}
	return cmd
}

func brokerID(arg string) (int32, error) {
	number, err := strconv.ParseInt(arg, 10, 32)
	if err != nil || number < 0 {
		return 0, fmt.Errorf("%q is not a broker's id", arg)
	}
	return int32(number), nil
}

// awaitDrain shows the progress of a drain until the broker has left the cluster.
func (a conn) awaitDrain(ctx context.Context, drain admin.Drain, w io.Writer) error {
	if drain.Done {
		return nil
	}
	meter := drainMeter{w: w}
	defer meter.close()
	meter.show(drain)
	err := a.AwaitDecommission(ctx, drain.Broker, meter.show)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w; the decommission goes on: run this command again to watch it, or with --cancel to stop it", errInterrupted)
	}
	return err
}

// drainMeter draws a bar on a terminal, and elsewhere writes a line now and then.
type drainMeter struct {
	w        io.Writer
	bar      *progressbar.ProgressBar
	total    int
	line     string
	lineTime time.Time
}

func (m *drainMeter) show(d admin.Drain) {
	const steps = 1000
	m.total = max(m.total, d.Replicas, 1)
	text := fmt.Sprintf("Broker %d has %s left%s", d.Broker, plural(d.Replicas, "replica"), drainObstacle(d))
	if !isTerminal(m.w) {
		if text != m.line && time.Since(m.lineTime) >= drainLogInterval {
			m.line, m.lineTime = text, time.Now()
			fmt.Fprintln(m.w, text)
		}
		return
	}
	if m.bar == nil {
		// Replicas differ too much in size for the time left to be guessed.
		m.bar = progressbar.NewOptions(steps, progressbar.OptionSetWriter(m.w), progressbar.OptionClearOnFinish(),
			progressbar.OptionSetWidth(20), progressbar.OptionSetPredictTime(false))
	}
	done := float64(m.total-d.Replicas) + d.Copied
	m.bar.Describe(text)
	_ = m.bar.Set(min(int(done*steps)/m.total, steps-1))
}

func (m *drainMeter) close() {
	if m.bar != nil {
		_ = m.bar.Finish()
	}
}

// drainObstacle names what may be holding a drain up.
func drainObstacle(d admin.Drain) string {
	if d.NoController {
		return "; the controller has no leader"
	}
	if len(d.Down) > 0 {
		return "; brokers down: " + cellText(d.Down)
	}
	return ""
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

const (
	drainPoll = 200 * time.Millisecond
	// drainLogInterval is the least time between progress lines when the output is not a terminal.
	drainLogInterval = 5 * time.Second
)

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
			// Discover the other brokers first, since the seed broker may be the one that leaves.
			if _, err := a.kadm.BrokerMetadata(ctx); err != nil {
				return refusal("cannot describe the cluster", err, "")
			}
			layout, err := inspect.Decommission(ctx, a.raw, id, *cancel)
			switch {
			case err != nil:
			case *cancel:
				fmt.Fprintf(out, "Broker %d stays in the cluster\n", id)
			case *noWait && !slices.Contains(layout.Removed, id):
				fmt.Fprintf(out, "Broker %d is being decommissioned\n", id)
			default:
				// A drain can outlast adminTimeout, so only the individual requests have a timeout.
				if waited = a.awaitDrain(cmd.Context(), id, layout, cmd.ErrOrStderr()); waited == nil {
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
func (a conn) awaitDrain(ctx context.Context, id int32, layout clustermsg.Layout, w io.Writer) error {
	meter := drainMeter{w: w}
	defer meter.close()
	for answered := time.Now(); !slices.Contains(layout.Removed, id); {
		at := slices.IndexFunc(layout.Brokers, func(b clustermsg.Broker) bool { return b.ID == id })
		// A broker that is out of touch with the controller may not have heard of the drain.
		if at >= 0 && layout.Brokers[at].Draining {
			meter.show(layout.Brokers[at], layout)
		} else if layout.Current {
			return fmt.Errorf("the decommission of broker %d was cancelled", id)
		}
		if !notify.Sleep(ctx, drainPoll, nil) {
			return fmt.Errorf("%w; the decommission goes on: run this command again to watch it, or with --cancel to stop it", errInterrupted)
		}
		asking, cancel := context.WithTimeout(ctx, reachTimeout)
		next, err := inspect.Layout(asking, a.raw)
		cancel()
		if err == nil {
			layout, answered = next, time.Now()
		} else if client.Denied(err) || time.Since(answered) > adminTimeout {
			return fmt.Errorf("the decommission goes on, but cannot be watched: %w", err)
		}
	}
	return nil
}

// drainMeter draws a bar on a terminal, and elsewhere writes a line now and then.
type drainMeter struct {
	w        io.Writer
	bar      *progressbar.ProgressBar
	total    int
	line     string
	lineTime time.Time
}

func (m *drainMeter) show(b clustermsg.Broker, layout clustermsg.Layout) {
	const steps = 1000
	m.total = max(m.total, b.Replicas, 1)
	text := fmt.Sprintf("Broker %d has %s left%s", b.ID, plural(b.Replicas, "replica"), drainObstacle(b.ID, layout))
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
	done := float64(m.total - b.Replicas)
	for _, move := range layout.Moves {
		if move.Bytes > 0 && slices.Contains(move.From, b.ID) && !slices.Contains(move.To, b.ID) {
			done += float64(move.Copied) / float64(move.Bytes)
		}
	}
	m.bar.Describe(text)
	_ = m.bar.Set(min(int(done*steps)/m.total, steps-1))
}

func (m *drainMeter) close() {
	if m.bar != nil {
		_ = m.bar.Finish()
	}
}

// drainObstacle names what may be holding a drain up.
func drainObstacle(id int32, layout clustermsg.Layout) string {
	if layout.Leader < 0 {
		return "; the controller has no leader"
	}
	var down []int32
	for _, b := range layout.Brokers {
		if !b.Up && b.ID != id {
			down = append(down, b.ID)
		}
	}
	if len(down) > 0 {
		return "; brokers down: " + cellText(down)
	}
	return ""
}

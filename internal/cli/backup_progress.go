package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/backup"
)

const (
	maxParallel = 64
	// backupLogInterval is the time between progress lines when the output is not a terminal.
	backupLogInterval = 10 * time.Second
	backupBarInterval = 100 * time.Millisecond
)

// backupWork is the flags of a command that moves a backup's data.
type backupWork struct {
	cmd      *cobra.Command
	parallel int
	quiet    bool
}

func workFlags(cmd *cobra.Command, units string) *backupWork {
	w := &backupWork{cmd: cmd}
	cmd.Flags().IntVar(&w.parallel, "parallel", backup.DefaultParallel, "work on `N` "+units+" at once")
	cmd.Flags().BoolVarP(&w.quiet, "quiet", "q", false, "show no progress")
	return w
}

// run calls do, and shows its progress on standard error.
func (w *backupWork) run(do func(backup.Work) error) error {
	if w.parallel < 1 || w.parallel > maxParallel {
		return fmt.Errorf("--parallel is %d, but must be from 1 to %d", w.parallel, maxParallel)
	}
	work := backup.Work{Parallel: w.parallel}
	if !w.quiet {
		out := w.cmd.ErrOrStderr()
		meter := backupMeter{w: out, terminal: isTerminal(out), shown: time.Now()}
		defer meter.clear()
		work.Progress = meter.show
	}
	return backupError(w.cmd, do(work))
}

// doLong is do without adminTimeout, for work whose requests have timeouts of their own.
func (r *remote) doLong(ctx context.Context, fn func(context.Context, *kgo.Client) error) error {
	var worked error
	err := r.do(ctx, func(_ context.Context, a conn) error {
		worked = fn(ctx, a.raw)
		return nil
	})
	return errors.Join(err, worked)
}

// backupMeter draws a bar on a terminal, and elsewhere writes a line now and then.
type backupMeter struct {
	w        io.Writer
	terminal bool
	shown    time.Time
	stage    string
	bar      *progressbar.ProgressBar
}

func (m *backupMeter) show(p backup.Progress) {
	const steps = 1000
	interval := backupLogInterval
	if m.terminal {
		interval = backupBarInterval
	}
	if time.Since(m.shown) < interval {
		return
	}
	m.shown = time.Now()
	done := min(int(steps*float64(p.Done)/float64(max(p.Total, 1))), steps-1)
	if !m.terminal {
		fmt.Fprintf(m.w, "%s: %d%%, %s so far\n", p.Stage, 100*done/steps, byteSize(p.Bytes))
		return
	}
	if p.Stage != m.stage {
		m.clear()
		m.stage, m.bar = p.Stage, progressbar.NewOptions(steps, progressbar.OptionSetWriter(m.w), progressbar.OptionClearOnFinish(),
			progressbar.OptionSetWidth(20), progressbar.OptionSetPredictTime(false))
	}
	m.bar.Describe(fmt.Sprintf("%s, %s so far", p.Stage, byteSize(p.Bytes)))
	_ = m.bar.Set(done)
}

func (m *backupMeter) clear() {
	if m.bar != nil {
		_ = m.bar.Finish()
	}
}

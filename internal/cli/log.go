package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"
	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

const logDirHelp = "DIR is a stopped broker's data folder, a replica's folder in it, or a log's.\nNothing is changed."

func logCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "log", Short: "Read a stopped broker's files"}
	return commandGroup(cmd, logDump(), logVerify())
}

// findLogs returns the folders of the logs that dir stands for, damaged or not.
func findLogs(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	if err := checkStopped(dir); err != nil {
		return nil, err
	}
	holdsLog := func(dir string) bool {
		l, err := log.Open(log.Config{Dir: dir, ReadOnly: true})
		if err == nil {
			_ = l.Close()
		}
		return !errors.Is(err, fs.ErrNotExist) || errors.Is(err, log.ErrDamaged)
	}
	if holdsLog(dir) {
		return []string{dir}, nil
	}
	dirs, err := replication.LogDirs(dir)
	if len(dirs) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return dirs, err
	}
	for _, entry := range entries {
		if inner := filepath.Join(dir, entry.Name()); entry.IsDir() && holdsLog(inner) {
			dirs = append(dirs, inner)
		}
	}
	if len(dirs) == 0 {
		return nil, fmt.Errorf("no logs in %s: give one broker's data folder, a replica's folder or a log's", dir)
	}
	return dirs, nil
}

// checkStopped refuses the files of a running broker, whose changes would look like damage.
func checkStopped(dir string) error {
	for _, up := range []string{".", "../..", "../../.."} { // from a data folder, a replica's and a log's
		lock := flock.New(dir+"/"+up+"/lock", flock.SetFlag(os.O_RDONLY))
		free, err := lock.TryRLock()
		_ = lock.Close()
		if err == nil && !free {
			return fmt.Errorf("%s is in use by a running broker; stop it first", dir)
		}
	}
	return nil
}

type logReport struct {
	Dir      name   `json:"dir"`
	Start    *int64 `json:"start"`
	End      *int64 `json:"end"`
	Segments *int64 `json:"segments"`
	Bytes    *int64 `json:"bytes"`
	Error    string `json:"error,omitempty"`
}

func logVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "verify DIR",
		Short:             "Check every checksum, and fail if a log is damaged",
		Long:              "Check every checksum, and fail if a log is damaged.\n" + logDirHelp,
		ValidArgsFunction: completeFolders,
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dirs, err := findLogs(args[0])
		if err != nil {
			return err
		}
		var reports []logReport
		var faults []error
		var logs replication.StoppedLogs
		for _, dir := range dirs {
			report := logReport{Dir: name(dir)}
			if err := report.verify(cmd.Context(), &logs); cmd.Context().Err() != nil {
				_ = logs.Close()
				return errInterrupted
			} else if err != nil {
				report.Error, faults = err.Error(), append(faults, err)
			}
			reports = append(reports, report)
		}
		err = show(reports, func(t table) {
			t.row("LOG", "START", "END", "SEGMENTS", "SIZE", "RESULT")
			for _, r := range reports {
				size := ""
				if r.Bytes != nil {
					size = humanize.Bytes(uint64(*r.Bytes))
				}
				t.row(r.Dir, r.Start, r.End, r.Segments, size, cmp.Or(r.Error, "ok"))
			}
		})
		return errors.Join(err, summarizeLogErrors(faults, len(dirs)), logs.Close())
	}
	return cmd
}

func (r *logReport) verify(ctx context.Context, logs *replication.StoppedLogs) error {
	l, err := logs.Open(string(r.Dir))
	if err != nil {
		return err
	}
	defer l.Close()
	bounds := l.Bounds()
	r.Start, r.End, r.Bytes, r.Segments = &bounds.FirstOffset, &bounds.NextOffset, &bounds.Bytes, new(int64(len(l.Segments())))
	return l.Verify(ctx, nil)
}

// summarizeLogErrors reports how many of total logs failed, and the first error.
func summarizeLogErrors(faults []error, total int) error {
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %s failed, first: %w", len(faults), plural(total, "log"), faults[0])
}

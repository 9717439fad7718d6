package cli

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"
)

const logFormatFlag = "log-format"

// addLogFlags gives a long-running command its log flags, and returns what makes the logger once
// they are parsed.
func addLogFlags(cmd *cobra.Command, defaultLevel string) func() *slog.Logger {
	level := choiceFlag(cmd, "log-level", defaultLevel, "least `LEVEL` to log: debug, info, warn or error", map[string]slog.Level{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError,
	})
	choiceFlag(cmd, logFormatFlag, "text", "`FORMAT` of the log on standard error: text, or json for one object a line",
		map[string]struct{}{"text": {}, "json": {}})
	return func() *slog.Logger { return newLogger(cmd, level.value()) }
}

func logsJSON(cmd *cobra.Command) bool {
	format := cmd.Flags().Lookup(logFormatFlag)
	return format != nil && format.Value.String() == "json"
}

func newLogger(cmd *cobra.Command, least slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: least}
	if !logsJSON(cmd) {
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options))
	}
	options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
		// JSON would give a duration as nanoseconds, and an address as its fields.
		if text, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime {
			a.Value = slog.StringValue(fmt.Sprint(text))
		}
		return a
	}
	return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options))
}

// reportFailure prints the error that ends cmd. It belongs to a JSON log, whose collector would
// otherwise miss the one line that matters most.
func reportFailure(cmd *cobra.Command, err error) {
	if logsJSON(cmd) {
		newLogger(cmd, slog.LevelError).Error("exiting", "cause", err)
		return
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "raftwood:", oneLine(err.Error()))
}

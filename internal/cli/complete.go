package cli

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

const completionTimeout = 2 * time.Second

// shellSafe matches the names that mean only themselves on a command line.
var shellSafe = regexp.MustCompile(`^[\pL\pN._][\pL\pN._:@/+,-]*$`)

// complete offers the names that list finds, for as many operands as the command takes.
func (r *remote) complete(list func(context.Context, conn) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 && !strings.HasSuffix(cmd.Use, "...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return r.offer(func(ctx context.Context, a conn) ([]string, error) {
			names, err := list(ctx, a)
			return slices.DeleteFunc(names, func(n string) bool { return slices.Contains(args, n) }), err
		})(cmd, args, prefix)
	}
}

// offer completes a word from the names that list finds.
func (r *remote) offer(list func(context.Context, conn) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		var listErr error
		// A prompt is no place for an error: with no cluster there is nothing to offer.
		_ = r.do(ctx, func(ctx context.Context, a conn) error {
			names, listErr = list(ctx, a)
			return nil
		})
		names = slices.DeleteFunc(names, func(n string) bool { return !strings.HasPrefix(n, prefix) || !shellSafe.MatchString(n) })
		if inspect.IsIncomplete(listErr) {
			names = cobra.AppendActiveHelp(names, "The list is incomplete; are brokers down?")
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func topicNames(ctx context.Context, a conn) (names []string, err error) {
	topics, err := a.Topics(ctx)
	for _, t := range topics {
		if !t.Internal {
			names = append(names, t.Name)
		}
	}
	return names, err
}

func groupNames(ctx context.Context, a conn) ([]string, error) { return a.GroupNames(ctx) }

// completeFlag cannot fail for a flag that exists.
func completeFlag(cmd *cobra.Command, flag string, fn cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, fn))
}

func choices(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

var (
	completeFiles   = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	completeFolders = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
)

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

func groupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "group", Aliases: []string{"groups"}, Short: "List, describe and delete consumer groups, and reset their offsets"}
	r := newRemote(cmd)
	return commandGroup(cmd, groupList(r), groupDescribe(r), groupSeek(r), groupDelete(r))
}

type move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"`
	To        int64  `json:"to"`
}

type seek struct {
	group      string
	topics     []string
	partitions []int32
	to         position
}

func groupSeek(r *remote) *cobra.Command {
	var s seek
	cmd := &cobra.Command{
		Use:   "seek GROUP",
		Short: "Reset a group's committed offsets",
		Long: `Reset a group's committed offsets, and show the old and new ones. The group must
have no live members. With --topic it need not exist yet.`,
		Example:           "  raftwood group seek billing --to 2h\n  raftwood group seek billing --topic orders --partition 0 --to 1500",
		ValidArgsFunction: r.complete(groupNames),
	}
	cmd.Flags().Var(&s.to, "to", "the new position: "+inspect.PositionForms+" (required)")
	cmd.Flags().StringSliceVarP(&s.topics, "topic", "t", nil, "reset only `TOPIC`; may be repeated (default: all in which the group has offsets)")
	cmd.Flags().Int32SliceVarP(&s.partitions, "partition", "p", nil, "reset only partition `N`; may be repeated")
	dryRun := cmd.Flags().Bool("dry-run", false, "show the new offsets, but do not commit them")
	completeFlag(cmd, "to", choices("start", "end"))
	completeFlag(cmd, "topic", r.offer(topicNames))
	show := listing(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("to") {
			return usageError(cmd, errors.New("missing --to POSITION"))
		}
		s.group = args[0]
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			moves, err := s.plan(ctx, a)
			if err == nil && !*dryRun {
				err = s.commit(ctx, a, moves)
			}
			if err != nil {
				return refusal(fmt.Sprintf("cannot move group %q", s.group), err, "")
			}
			return show(moves, func(t table) {
				t.row("TOPIC", "PARTITION", "FROM", "TO")
				for _, m := range moves {
					t.row(m.Topic, m.Partition, m.From, m.To)
				}
			})
		})
	}
	return cmd
}

func (s seek) plan(ctx context.Context, a conn) ([]move, error) {
	committed, err := a.kadm.FetchOffsets(ctx, s.group)
	if err != nil {
		return nil, err
	}
	topics := s.topics
	if len(topics) == 0 {
		if topics = committed.Partitions().Topics(); len(topics) == 0 {
			return nil, errors.New("it has no offsets, so name a topic with --topic")
		}
	}
	var moves []move
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		spans, err := inspect.Locate(ctx, a.kadm, topic, s.partitions, s.to.Position)
		if err != nil {
			return nil, err
		}
		for _, sp := range spans {
			if sp.At < sp.Start || sp.At > sp.End {
				return nil, fmt.Errorf("offset %d is outside partition %d of topic %q, which runs from %d to %d", sp.At, sp.Partition, topic, sp.Start, sp.End)
			}
			m := move{Topic: topic, Partition: sp.Partition, To: sp.At}
			if old, ok := committed.Lookup(topic, sp.Partition); ok {
				m.From = inspect.Known(old.At)
			}
			moves = append(moves, m)
		}
	}
	return moves, nil
}

func (s seek) commit(ctx context.Context, a conn, moves []move) error {
	var offsets kadm.Offsets
	for _, m := range moves {
		offsets.AddOffset(m.Topic, m.Partition, m.To, -1)
	}
	results, err := a.kadm.CommitOffsets(ctx, s.group, offsets)
	err = cmp.Or(err, results.Error())
	// These are how a coordinator refuses a commit from outside a group that has members.
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) {
		return kerr.NonEmptyGroup
	}
	return err
}

func groupDelete(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete GROUP...",
		Short:             "Delete groups that have no live members, and their offsets",
		ValidArgsFunction: r.complete(groupNames),
	}
	cmd.RunE = r.run(func(ctx context.Context, a conn, groups []string) error {
		return forEach(groups, func(group string) error {
			deleted, err := a.kadm.DeleteGroup(ctx, group)
			if err := cmp.Or(err, deleted.Err); err != nil {
				return refusal(fmt.Sprintf("cannot delete group %q", group), err, deleted.ErrMessage)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Deleted group", printable(group))
			return err
		})
	})
	return cmd
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type groupSummary struct {
	Name    name   `json:"name"`
	State   string `json:"state"`
	Members int    `json:"members"`
	Lag     *int64 `json:"lag"`
}

func groupList(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List groups, with their lag", Args: operands, ValidArgsFunction: cobra.NoFileCompletions}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a admin) error {
			// Lag can list the groups itself, but would silently leave out those of a broker that failed.
			names, err := consumerGroups(ctx, a)
			var lags kadm.DescribedGroupLags
			if err == nil && len(names) > 0 {
				lags, err = a.Lag(ctx, names...)
			}
			if err != nil {
				return refusal("cannot list groups", err, "")
			}
			groups := []groupSummary{}
			for _, g := range lags.Sorted() {
				groups = append(groups, groupSummary{name(g.Group), g.State, len(g.Members), totalLag(g)})
			}
			return show(groups, func(t table) {
				t.row("GROUP", "STATE", "MEMBERS", "LAG")
				for _, g := range groups {
					t.row(g.Name, g.State, g.Members, g.Lag)
				}
			})
		})
	}
	return cmd
}

// consumerGroups leaves out share groups, which have neither offsets nor lag.
func consumerGroups(ctx context.Context, a admin) ([]string, error) {
	groups, err := a.ListGroups(ctx)
	maps.DeleteFunc(groups, func(_ string, g kadm.ListedGroup) bool { return g.ProtocolType == "share" })
	return groups.Groups(), err
}

// totalLag is nil if any part is unknown, since a smaller number would reassure falsely.
func totalLag(g kadm.DescribedGroupLag) *int64 {
	if g.Error() != nil {
		return nil
	}
	for _, l := range g.Lag.Sorted() {
		if l.Err != nil {
			return nil
		}
	}
	return new(g.Lag.Total())
}

type groupReport struct {
	Name        name           `json:"name"`
	State       string         `json:"state"`
	Coordinator int32          `json:"coordinator"`
	Assignor    name           `json:"assignor"`
	Lag         *int64         `json:"lag"`
	Members     []memberReport `json:"members"`
	Offsets     []offsetReport `json:"offsets"`
}

type memberReport struct {
	ID       name   `json:"id"`
	Instance name   `json:"instance,omitempty"`
	Client   name   `json:"client"`
	Host     string `json:"host"`
}

type offsetReport struct {
	Topic     name   `json:"topic"`
	Partition int32  `json:"partition"`
	Committed *int64 `json:"committed"`
	End       *int64 `json:"end"`
	Lag       *int64 `json:"lag"`
	Member    name   `json:"member,omitempty"`
}

func groupDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe GROUP",
		Short:             "Show a group's members, and its offset and lag in each partition",
		Args:              operands,
		ValidArgsFunction: r.complete(groupNames),
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a admin) error {
			lags, err := a.Lag(ctx, args[0])
			g := lags[args[0]]
			if g.State == "Dead" {
				err = kerr.GroupIDNotFound
			}
			if err := cmp.Or(err, g.Error()); err != nil {
				return refusal(fmt.Sprintf("consumer group %q", args[0]), err, "")
			}
			report := reportGroup(g)
			return show(report, report.draw)
		})
	}
	return cmd
}

func reportGroup(g kadm.DescribedGroupLag) groupReport {
	report := groupReport{
		Name: name(g.Group), State: g.State, Coordinator: g.Coordinator.NodeID, Assignor: name(g.Protocol),
		Lag: totalLag(g), Members: []memberReport{}, Offsets: []offsetReport{},
	}
	for _, m := range g.Members {
		member := memberReport{ID: name(m.MemberID), Client: name(m.ClientID), Host: m.ClientHost}
		if m.InstanceID != nil {
			member.Instance = name(*m.InstanceID)
		}
		report.Members = append(report.Members, member)
	}
	for _, l := range g.Lag.Sorted() {
		offset := offsetReport{Topic: name(l.Topic), Partition: l.Partition, Committed: known(l.Commit.At), Lag: known(l.Lag)}
		if l.End.Err == nil {
			offset.End = known(l.End.Offset)
		}
		if l.Member != nil {
			offset.Member = name(l.Member.MemberID)
		}
		report.Offsets = append(report.Offsets, offset)
	}
	return report
}

func (r groupReport) draw(t table) {
	t.row("Group", r.Name)
	t.row("State", r.State)
	t.row("Coordinator", r.Coordinator)
	t.row("Assignor", r.Assignor)
	t.row("Lag", r.Lag)
	if len(r.Members) > 0 {
		t.row()
		t.row("MEMBER", "INSTANCE", "CLIENT", "HOST")
		for _, m := range r.Members {
			t.row(m.ID, m.Instance, m.Client, m.Host)
		}
	}
	t.row()
	t.row("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER")
	for _, o := range r.Offsets {
		t.row(o.Topic, o.Partition, o.Committed, o.End, o.Lag, o.Member)
	}
}

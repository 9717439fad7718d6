package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type GroupSummary struct {
	Name    Name   `json:"name"`
	State   string `json:"state"`
	Members int    `json:"members"`
	Lag     *int64 `json:"lag"`
}

// Groups lists the consumer groups, by name.
func Groups(ctx context.Context, a *kadm.Client) ([]GroupSummary, error) {
	// Lag can list the groups itself, but would silently leave out those of a broker that failed.
	names, err := consumerGroups(ctx, a)
	var lags kadm.DescribedGroupLags
	if err == nil && len(names) > 0 {
		lags, err = a.Lag(ctx, names...)
	}
	if err != nil {
		return nil, Refusal("cannot list groups", err, "")
	}
	groups := []GroupSummary{}
	for _, g := range lags.Sorted() {
		groups = append(groups, GroupSummary{Name(g.Group), g.State, len(g.Members), totalLag(g)})
	}
	return groups, nil
}

// consumerGroups leaves out share groups, which have neither offsets nor lag.
func consumerGroups(ctx context.Context, a *kadm.Client) ([]string, error) {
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

type GroupReport struct {
	Name        Name           `json:"name"`
	State       string         `json:"state"`
	Coordinator int32          `json:"coordinator"`
	Assignor    Name           `json:"assignor"`
	Lag         *int64         `json:"lag"`
	Members     []MemberReport `json:"members"`
	Offsets     []OffsetReport `json:"offsets"`
}

type MemberReport struct {
	ID       Name   `json:"id"`
	Instance Name   `json:"instance,omitempty"`
	Client   Name   `json:"client"`
	Host     string `json:"host"`
}

type OffsetReport struct {
	Topic     Name   `json:"topic"`
	Partition int32  `json:"partition"`
	Committed *int64 `json:"committed"`
	End       *int64 `json:"end"`
	Lag       *int64 `json:"lag"`
	Member    Name   `json:"member,omitempty"`
}

// Group describes a consumer group.
func Group(ctx context.Context, a *kadm.Client, group string) (GroupReport, error) {
	lags, err := a.Lag(ctx, group)
	g := lags[group]
	if g.State == "Dead" {
		err = kerr.GroupIDNotFound
	}
	if err := cmp.Or(err, g.Error()); err != nil {
		return GroupReport{}, Refusal(fmt.Sprintf("consumer group %q", group), err, "")
	}
	return reportGroup(g), nil
}

func reportGroup(g kadm.DescribedGroupLag) GroupReport {
	report := GroupReport{
		Name: Name(g.Group), State: g.State, Coordinator: g.Coordinator.NodeID, Assignor: Name(g.Protocol),
		Lag: totalLag(g), Members: []MemberReport{}, Offsets: []OffsetReport{},
	}
	for _, m := range g.Members {
		member := MemberReport{ID: Name(m.MemberID), Client: Name(m.ClientID), Host: m.ClientHost}
		if m.InstanceID != nil {
			member.Instance = Name(*m.InstanceID)
		}
		report.Members = append(report.Members, member)
	}
	for _, l := range g.Lag.Sorted() {
		offset := OffsetReport{Topic: Name(l.Topic), Partition: l.Partition, Committed: Known(l.Commit.At), Lag: Known(l.Lag)}
		if l.End.Err == nil {
			offset.End = Known(l.End.Offset)
		}
		if l.Member != nil {
			offset.Member = Name(l.Member.MemberID)
		}
		report.Offsets = append(report.Offsets, offset)
	}
	return report
}

package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type GroupSummary struct {
	Name    Name   `json:"name"`
	State   string `json:"state"`
	Members *int64 `json:"members"`
	Lag     *int64 `json:"lag"`
}

// Groups lists the consumer groups, by name. Members and lag are unknown where
// the user may not describe the group, or one of its topics.
func Groups(ctx context.Context, a *kadm.Client) ([]GroupSummary, error) {
	// Lag can list the groups itself, but would silently leave out those of a broker that failed.
	listed, err := a.ListGroups(ctx)
	// Share groups have neither offsets nor lag.
	maps.DeleteFunc(listed, func(_ string, g kadm.ListedGroup) bool { return g.ProtocolType == "share" })
	lags := kadm.DescribedGroupLags{}
	if err == nil && len(listed) > 0 {
		err = addLags(ctx, a, listed.Groups(), lags)
	}
	if err != nil {
		return nil, Refusal("cannot list groups", err, "")
	}
	groups := []GroupSummary{}
	for _, l := range listed.Sorted() {
		summary := GroupSummary{Name: Name(l.Group), State: l.State}
		if g, ok := lags[l.Group]; ok && g.DescribeErr == nil {
			summary.State, summary.Members, summary.Lag = g.State, new(int64(len(g.Members))), totalLag(g)
		}
		groups = append(groups, summary)
	}
	return groups, nil
}

// addLags passes over the groups that are denied. One denial fails a whole call
// of Lag, so it halves the list until it has found them.
func addLags(ctx context.Context, a *kadm.Client, groups []string, into kadm.DescribedGroupLags) error {
	lags, err := a.Lag(ctx, groups...)
	if !errors.Is(err, kerr.GroupAuthorizationFailed) && !errors.Is(err, kerr.TopicAuthorizationFailed) {
		maps.Copy(into, lags)
		return err
	}
	if half := len(groups) / 2; half > 0 {
		return cmp.Or(addLags(ctx, a, groups[:half], into), addLags(ctx, a, groups[half:], into))
	}
	return nil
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

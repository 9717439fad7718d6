package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// GroupSummary is a consumer group in a list.
type GroupSummary struct {
	Name    Name   `json:"name"`
	State   string `json:"state"`
	Members *int64 `json:"members"`
	Lag     *int64 `json:"lag"`
}

// Groups lists the consumer groups, by name. Members and lag are unknown where
// the user may not describe the group, or one of its topics. If they are unknown
// for another cause, or groups may be missing, the list is [ErrIncomplete].
func (c *Client) Groups(ctx context.Context) ([]GroupSummary, error) {
	// Lag can list the groups itself, but would silently leave out those of a broker that failed.
	listed, unlisted := listGroups(ctx, c.kafka)
	if unlisted != nil && !inspect.IsIncomplete(unlisted) {
		return nil, unlisted
	}
	// Share groups have neither offsets nor lag.
	listed = slices.DeleteFunc(listed, func(g kadm.ListedGroup) bool { return g.ProtocolType == "share" })
	var names []string
	for _, g := range listed {
		names = append(names, g.Group)
	}
	lags := kadm.DescribedGroupLags{}
	// A list that is incomplete has had its wait.
	err := inspect.WhileElecting(ctx, func(err error) bool { return unlisted == nil && mayPass(err) }, func() error {
		if len(names) == 0 { // which kadm takes for all
			return nil
		}
		err := inspect.Refusal("cannot learn the groups' lag", addLags(ctx, c.kadm, names, lags), "")
		for _, g := range lags.Sorted() {
			err = cmp.Or(err, whyNoLag(g))
		}
		return inspect.Incomplete(err)
	})
	groups := []GroupSummary{}
	for _, l := range listed {
		summary := GroupSummary{Name: Name(l.Group), State: l.State}
		if g, ok := lags[l.Group]; ok && g.DescribeErr == nil {
			summary.State, summary.Members, summary.Lag = g.State, new(int64(len(g.Members))), totalLag(g)
		}
		groups = append(groups, summary)
	}
	return groups, cmp.Or(unlisted, err)
}

// lagsOf is kadm's Lag, which leaves out a partition that does not answer unless
// the group has an offset or a member there.
func lagsOf(ctx context.Context, a *kadm.Client, groups ...string) (kadm.DescribedGroupLags, error) {
	lags, err := a.Lag(ctx, groups...)
	read := map[string]bool{}
	for _, g := range lags {
		for topic := range g.Lag {
			read[topic] = true
		}
	}
	if err != nil || len(read) == 0 {
		return lags, err
	}
	topics, err := a.ListTopicsWithInternal(ctx, slices.Collect(maps.Keys(read))...)
	if err != nil {
		return nil, err
	}
	for _, g := range lags {
		for topic, partitions := range g.Lag {
			for p := range topics[topic].Partitions {
				if _, counted := partitions[p]; !counted {
					partitions[p] = kadm.GroupMemberLag{
						Topic: topic, Partition: p, Commit: kadm.Offset{At: -1}, End: kadm.ListedOffset{Offset: -1}, Lag: -1, Err: kerr.LeaderNotAvailable,
					}
				}
			}
		}
	}
	return lags, nil
}

// whyNoLag returns nil if the group's lag is known, or if it or a topic has just been deleted.
func whyNoLag(g kadm.DescribedGroupLag) error {
	if err := g.Error(); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return inspect.Refusal(fmt.Sprintf("the lag of group %q is unknown", g.Group), err, "")
	}
	for _, l := range g.Lag.Sorted() {
		if l.Err != nil && !errors.Is(l.Err, kerr.UnknownTopicOrPartition) {
			return fmt.Errorf("the lag of group %q is unknown, since partition %d of topic %q does not answer", g.Group, l.Partition, l.Topic)
		}
	}
	return nil
}

// addLags passes over the groups that are denied. One denial fails a whole call
// of Lag, so it halves the list until it has found them.
func addLags(ctx context.Context, a *kadm.Client, groups []string, into kadm.DescribedGroupLags) error {
	lags, err := lagsOf(ctx, a, groups...)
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

// GroupReport describes a consumer group. Its Lag is the sum over all its partitions.
type GroupReport struct {
	Name        Name           `json:"name"`
	State       string         `json:"state"`
	Coordinator int32          `json:"coordinator"`
	Assignor    Name           `json:"assignor"`
	Lag         *int64         `json:"lag"`
	Members     []MemberReport `json:"members"`
	Offsets     []OffsetReport `json:"offsets"`
}

// MemberReport is a live member of a group.
type MemberReport struct {
	ID       Name   `json:"id"`
	Instance Name   `json:"instance,omitempty"`
	Client   Name   `json:"client"`
	Host     string `json:"host"`
}

// OffsetReport is how far a group has read in one partition, and which member reads it.
type OffsetReport struct {
	Topic     Name   `json:"topic"`
	Partition int32  `json:"partition"`
	Committed *int64 `json:"committed"`
	End       *int64 `json:"end"`
	Lag       *int64 `json:"lag"`
	Member    Name   `json:"member,omitempty"`
}

// Group describes a consumer group. The report is [ErrIncomplete] while one of its
// partitions does not answer.
func (c *Client) Group(ctx context.Context, group string) (report GroupReport, err error) {
	err = inspect.WhileElecting(ctx, mayPass, func() error {
		lags, err := lagsOf(ctx, c.kadm, group)
		g := lags[group]
		if g.State == "Dead" {
			err = kerr.GroupIDNotFound
		}
		if err := cmp.Or(err, g.Error()); err != nil {
			return inspect.Refusal(fmt.Sprintf("consumer group %q", group), err, "")
		}
		report = reportGroup(g)
		return inspect.Incomplete(whyNoLag(g))
	})
	return report, err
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
		offset := OffsetReport{Topic: Name(l.Topic), Partition: l.Partition, Committed: inspect.Known(l.Commit.At), Lag: inspect.Known(l.Lag)}
		if l.End.Err == nil {
			offset.End = inspect.Known(l.End.Offset)
		}
		if l.Member != nil {
			offset.Member = Name(l.Member.MemberID)
		}
		report.Offsets = append(report.Offsets, offset)
	}
	return report
}

// GroupNames returns the names of the groups of every kind, queues included, in order.
// The error may be [ErrIncomplete].
func (c *Client) GroupNames(ctx context.Context) ([]string, error) { return c.groupNames(ctx) }

func (c *Client) groupNames(ctx context.Context, types ...string) (names []string, err error) {
	listed, err := listGroups(ctx, c.kafka, types...)
	for _, g := range listed {
		names = append(names, g.Group)
	}
	return names, err
}

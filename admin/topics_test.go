package admin_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/admin"
)

func wantSetting(t *testing.T, c *admin.Client, topic string, want admin.SettingReport) {
	t.Helper()
	if settings, err := c.TopicSettings(t.Context(), topic); !slices.Contains(settings, want) {
		t.Fatalf("%+v is not among %+v (%v)", want, settings, err)
	}
}

func TestATopicIsCreatedAlteredAndDeleted(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: brokers})
	spec := admin.TopicSpec{Partitions: 2, Settings: map[string]string{"retention.ms": "5000000"}}
	wantValue(c.CreateTopic(ctx, "life", spec))(t, admin.TopicSummary{Name: "life", Partitions: 2, Replicas: 3})
	err := errOf(c.CreateTopic(ctx, "life", spec))
	if wantErr(t, err, admin.ErrExists); !errors.Is(err, kerr.TopicAlreadyExists) {
		t.Errorf("%v has lost its code", err)
	}
	wantErr(t, errOf(c.CreateTopic(ctx, "../x", spec)), admin.ErrInvalid)

	shorter := map[string]string{"retention.ms": "4000000"}
	for _, mistake := range []admin.TopicChanges{
		{Set: shorter, Partitions: 1},
		{Set: shorter, Reset: []string{"retention.ms"}},
		{Set: map[string]string{"colour": "red"}, Partitions: 4},
	} {
		wantErr(t, c.AlterTopic(ctx, "life", mistake), admin.ErrInvalid)
	}
	wantSetting(t, c, "life", admin.SettingReport{Name: "retention.ms", Value: "5000000", Source: "topic"})
	wantErr(t, c.AlterTopic(ctx, "life", admin.TopicChanges{Set: shorter, Partitions: 3}), nil)
	wantSetting(t, c, "life", admin.SettingReport{Name: "retention.ms", Value: "4000000", Source: "topic"})
	if spans, err := c.Offsets(ctx, "life", admin.AtEnd()); len(spans) != 3 {
		t.Errorf("the grown topic has %v (%v)", spans, err)
	}

	wantErr(t, c.DeleteTopic(ctx, "life"), nil)
	wantErr(t, c.DeleteTopic(ctx, "life"), admin.ErrNotFound)
	wantErr(t, errOf(c.Topic(ctx, "never")), admin.ErrNotFound)
}

func TestOnlyTheRecordsAskedForAreDeleted(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: brokers})
	fill("trimmed", 2, 4)
	// To a broker, -1 means the end.
	wantErr(t, c.DeleteRecords(ctx, "trimmed", admin.AtOffset(-1)), admin.ErrInvalid)
	wantErr(t, c.DeleteRecords(ctx, "trimmed", admin.AtOffset(5)), admin.ErrInvalid)
	wantErr(t, c.DeleteRecords(ctx, "trimmed", admin.AtEnd(), 0, 2), admin.ErrNotFound)
	for _, nothing := range []admin.Position{{}, admin.AtTime(time.Time{})} {
		wantErr(t, c.DeleteRecords(ctx, "trimmed", nothing), nil)
	}
	wantErr(t, c.DeleteRecords(ctx, "trimmed", admin.AtOffset(3), 1), nil)
	wantErr(t, c.DeleteRecords(ctx, "trimmed", admin.AtOffset(2), 1), nil)
	wantValue(c.Offsets(ctx, "trimmed", admin.AtTime(time.Now().Add(time.Hour))))(t, []admin.Span{
		{Partition: 0, Start: 0, At: 4, End: 4}, {Partition: 1, Start: 3, At: 4, End: 4},
	})
}

func TestAPlanNamesTheRisksOfAChange(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: brokers})
	wantErr(t, errOf(c.CreateTopic(ctx, "planned", admin.TopicSpec{Settings: map[string]string{"retention.ms": "-1"}})), nil)
	plan := func(name, value string) (admin.TopicPlan, error) {
		return c.PlanAlterTopic(ctx, "planned", admin.Changes{Set: map[string]string{name: value}})
	}
	wantValue(plan("max.message.bytes", "5000"))(t, admin.TopicPlan{})
	wantValue(plan("retention.bytes", "5000000"))(t, admin.TopicPlan{DeletesRecords: true})
	wantValue(plan("cleanup.policy", "compact"))(t, admin.TopicPlan{DeletesRecords: true})
	wantValue(plan("write.caching", "true"))(t, admin.TopicPlan{CachesWrites: true})
	wantValue(c.PlanAlterTopic(ctx, "planned", admin.Changes{Reset: []string{"retention.ms"}}))(t, admin.TopicPlan{DeletesRecords: true})
	wantErr(t, errOf(plan("colour", "red")), admin.ErrInvalid)
	wantSetting(t, c, "planned", admin.SettingReport{Name: "retention.ms", Value: "-1", Source: "topic"})
}

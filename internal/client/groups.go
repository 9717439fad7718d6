package client

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// Refusal returns nil for code 0, and otherwise an error that matches the code
// and reads as the broker's message, if there is one.
func Refusal(code int16, message *string) error {
	if code == 0 || message == nil {
		return kerr.ErrorForCode(code)
	}
	return kafkaerr.New(kerr.TypedErrorForCode(code), "%s", *message)
}

// GroupSetting is one of a group's settings.
type GroupSetting struct {
	Name, Value string
	Set         bool // or else Value is the default

	// Source gave Value, if it is Set. From has the value of each source that gave one, and Default
	// is what holds without any. Sourced is false in a cluster that has only one value for all.
	Source  queuemsg.Source
	From    map[queuemsg.Source]string
	Default string
	Sourced bool
}

// GroupSettings returns all the settings of a group, which need not exist.
func GroupSettings(ctx context.Context, to kmsg.Requestor, group string) (settings []GroupSetting, err error) {
	req := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}}}
	req.IncludeSynonyms = true
	resp, err := req.RequestWith(ctx, to)
	if err != nil {
		return nil, err
	}
	for _, r := range resp.Resources {
		err = Refusal(r.ErrorCode, r.ErrorMessage)
		for _, c := range r.Configs {
			if c.Value != nil {
				settings = append(settings, groupSetting(c, queuemsg.OffersSources(&r.UnknownTags)))
			}
		}
	}
	return settings, err
}

func groupSetting(c kmsg.DescribeConfigsResponseResourceConfig, sourced bool) GroupSetting {
	s := GroupSetting{Name: c.Name, Value: *c.Value, Set: c.Source == kmsg.ConfigSourceGroupConfig, From: map[queuemsg.Source]string{}, Sourced: sourced}
	for _, synonym := range slices.Backward(c.ConfigSynonyms) {
		switch {
		case synonym.Value == nil:
		case synonym.Source != kmsg.ConfigSourceGroupConfig:
			s.Default = *synonym.Value
		case sourced:
			s.Source, _ = queuemsg.SplitName(synonym.Name)
			s.From[s.Source] = *synonym.Value
		default:
			s.Source, s.From[queuemsg.Initial] = queuemsg.Initial, *synonym.Value
		}
	}
	return s
}

// SetGroupSettings changes some of a group's settings. nil removes a value.
func SetGroupSettings(ctx context.Context, to kmsg.Requestor, group string, edits map[string]*string) error {
	if len(edits) == 0 {
		return nil
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for name, value := range edits {
		edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: value}
		if value == nil {
			edit.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		resource.Configs = append(resource.Configs, edit)
	}
	resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}).RequestWith(ctx, to)
	if err != nil {
		return err
	}
	for _, r := range resp.Resources {
		err = Refusal(r.ErrorCode, r.ErrorMessage)
	}
	return err
}

// Coordinator asks which broker coordinates a group now. For the requests of
// share groups, kgo's own routing keeps to a coordinator that has died.
func Coordinator(ctx context.Context, cl *kgo.Client, group string) (*kgo.Broker, error) {
	resp, err := (&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{group}}).RequestWith(ctx, cl)
	if err != nil {
		return nil, err
	}
	if len(resp.Coordinators) == 0 {
		return nil, kerr.CoordinatorNotAvailable
	}
	found := resp.Coordinators[0]
	return cl.Broker(int(found.NodeID)), Refusal(found.ErrorCode, found.ErrorMessage)
}

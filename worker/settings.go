package worker

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// ErrSettingDiffers matches what Config.OnError hears when the queue and the Config disagree on a
// setting. The worker keeps running, and is told once of each difference.
var ErrSettingDiffers = errors.New("a setting differs from the worker's Config")

// reviewInterval is how often a worker looks at its queue's settings.
var reviewInterval = 5 * time.Second

// steward keeps the settings of a worker's Config and those of its queue in step.
type steward struct {
	client.Declaration
	client *kgo.Client
	tell   func(error)

	told     map[string]string // by setting, the difference last reported
	orphaned bool              // at the last review, no worker ran the code whose settings are stored
	surplus  *string           // at the last review, the stored bindings, if they had more than any worker asks for
	stuck    string            // the fingerprint of stored settings that it may not replace
}

// declaration checks the settings that c has, and spells them as the brokers do.
func (c Config) declaration() (client.Declaration, error) {
	var edits []topic.Edit
	given := c.given()
	for _, name := range slices.Sorted(maps.Keys(given)) {
		edits = append(edits, topic.Edit{Name: name, Value: given[name]})
	}
	settings, err := topic.Overrides{}.EditedGroup(edits)
	return client.Declaration{Queue: c.Queue, Settings: settings, Whole: !c.KeepSettings}, err
}

func fingerprint(value any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", value)) // a map in order of name
	return fmt.Sprintf("%x-", sum[:6])
}

// withBindings returns a copy of settings that has those bindings.
func withBindings(settings map[string]string, bindings string) map[string]string {
	changed := map[string]string{}
	maps.Copy(changed, settings)
	if changed[queuemsg.Bindings] = bindings; bindings == "" {
		delete(changed, queuemsg.Bindings)
	}
	return changed
}

// memberID begins with the fingerprints of the other settings and of the bindings. So the group's
// members show which versions of the code are running.
func (s *steward) memberID() string {
	if !s.Whole {
		return rand.Text()
	}
	return fingerprint(withBindings(s.Settings, "")) + fingerprint(s.Settings[queuemsg.Bindings]) + rand.Text()
}

// start stores the settings, over those of any other version of the code.
func (s *steward) start(ctx context.Context) error {
	var replaced []client.GroupSetting
	var denied bool
	bindings, err := s.bindingsAtStart(ctx)
	if err == nil {
		replaced, denied, err = s.store(ctx, withBindings(s.Settings, bindings))
	}
	if err != nil {
		return err
	}
	for _, old := range replaced {
		s.differs(fmt.Sprintf("%s was %q, and is now %q", old.Name, old.Value, s.Settings[old.Name]))
	}
	s.review(ctx, !denied)
	return nil
}

func (s *steward) run(ctx context.Context) {
	for notify.Sleep(ctx, reviewInterval, nil) {
		s.review(ctx, false)
	}
}

// review reports new differences. It leaves a failure to the next review. Right after a store, the
// broker that answers may not have it yet, so only an operator's values count.
func (s *steward) review(ctx context.Context, justStored bool) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	present, err := client.GroupSettings(ctx, s.client, s.Queue)
	if err != nil {
		return
	}
	for _, setting := range present {
		if justStored && setting.Source != queuemsg.Operator {
			continue
		}
		if difference := s.difference(setting); difference != s.told[setting.Name] {
			if s.told[setting.Name] = difference; difference != "" {
				s.differs(difference)
			}
		}
	}
	if s.Whole && len(present) > 0 && present[0].Sourced {
		s.succeed(ctx, client.Declared(present))
	}
}

func (s *steward) differs(how string) {
	s.tell(fmt.Errorf("queue %q: %w: %s", s.Queue, ErrSettingDiffers, how))
}

// difference returns "" if the value in force is what the Config asks for, or one that it leaves open.
func (s *steward) difference(in client.GroupSetting) string {
	want, given := s.Settings[in.Name]
	switch {
	case !given && s.Whole && in.Source == queuemsg.Worker:
		return fmt.Sprintf("%s is %q, which other workers set", in.Name, in.Value)
	case !given || want == in.Value:
		return ""
	case in.Source == queuemsg.Operator:
		return fmt.Sprintf("%s is %q, which an operator set, and not %q; to hand it back, run raftwood queue alter with --reset %[1]s", in.Name, in.Value, want)
	case in.Source == queuemsg.Worker:
		return fmt.Sprintf("%s is %q, which other workers set, and not %q", in.Name, in.Value, want)
	}
	return fmt.Sprintf("%s is %q, and not %q", in.Name, in.Value, want)
}

// succeed brings the stored settings in line with the code that runs, as after a deploy or a rollback.
func (s *steward) succeed(ctx context.Context, stored map[string]string) {
	if fingerprint(stored) == s.stuck {
		return
	}
	wanted := stored
	if s.isOrphaned(ctx, fingerprint(withBindings(stored, ""))) {
		wanted = s.Settings
	}
	wanted = withBindings(wanted, s.reviewBindings(ctx, stored[queuemsg.Bindings]))
	if maps.Equal(wanted, stored) {
		return
	}
	if _, denied, _ := s.store(ctx, wanted); denied {
		s.stuck = fingerprint(stored)
	}
}

// isOrphaned reports whether no worker runs the code that gave the stored settings. It takes two
// reviews, since a worker stores its settings before it joins.
func (s *steward) isOrphaned(ctx context.Context, stored string) bool {
	before := s.orphaned
	if s.orphaned = false; stored == fingerprint(withBindings(s.Settings, "")) {
		return false
	}
	members, err := client.QueueMembers(ctx, s.client, s.Queue)
	orphaned := err == nil && !slices.ContainsFunc(members, func(id string) bool { return strings.HasPrefix(id, stored) })
	s.orphaned = orphaned && !before
	return orphaned && before
}

func (s *steward) store(ctx context.Context, settings map[string]string) (replaced []client.GroupSetting, denied bool, err error) {
	return client.Declaration{Queue: s.Queue, Settings: settings, Whole: s.Whole}.Store(ctx, s.client)
}

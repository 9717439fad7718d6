package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// Each user names a dead-letter topic after itself, so the sponsor must always equal the topic.
func TestSourcesAndSponsorsAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		img, model := &Image{groups: map[string]topic.Overrides{}}, map[queuemsg.Source]string{}
		inForce := func() queuemsg.Source {
			for _, source := range queuemsg.Sources {
				if model[source] != "" {
					return source
				}
			}
			return ""
		}
		upgradeAt := rapid.IntRange(0, 3).Draw(t, "upgrade")
		for step := range 12 {
			user := rapid.SampledFrom([]string{"ann", "bob", "cy", ""}).Draw(t, "user")
			source := rapid.SampledFrom(queuemsg.Sources).Draw(t, "source")
			level, lands := formats.Level2, source
			if step < upgradeAt {
				level, source, lands = formats.Level1, queuemsg.Operator, queuemsg.Initial
			}
			edit := topic.Edit{Name: source.Name(queuemsg.DeadLetters), Value: user}
			if user == "" {
				if edit.Op = kmsg.IncrementalAlterConfigOpDelete; source == queuemsg.Operator && inForce() == queuemsg.Initial {
					lands = queuemsg.Initial
				}
			}
			op := ConfigureGroup{Edits: []topic.Edit{edit}, By: new(access.Identify(user, "::1")), Reset: rapid.IntRange(0, 5).Draw(t, "reset") == 5}
			if op.Reset {
				model = map[queuemsg.Source]string{queuemsg.Worker: model[queuemsg.Worker]}
			}
			model[lands] = user
			edited, err := op.apply(img.groups["q"], level)
			if err != nil {
				t.Fatal(err)
			}
			img.setGroup("q", edited)
			sponsor, _ := img.Sponsor("q")
			got, _ := edited.Source(queuemsg.DeadLetters)
			if want := model[inForce()]; edited[queuemsg.DeadLetters] != want || sponsor.User != want || got != inForce() || want == "" && len(edited) > 0 {
				t.Fatalf("stored %v, want %v", edited, model)
			}
		}
	})
}

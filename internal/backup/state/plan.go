package state

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const (
	minInSync = "min.insync.replicas"
	// maxNamed is how many topics a note or an error names.
	maxNamed = 5
)

// plan is a backup as fitted to the cluster that it is restored into. Making one does no I/O.
type plan struct {
	chosen   []choice
	create   []statemsg.ListedTopic // those of chosen that no earlier run has created
	settings map[string]string      // to add to the cluster's
	notes    []string

	snapshot *Snapshot
	cluster  statemsg.Catalog
	opts     Options
	queued   map[uuid.UUID]bool  // the topics that queues read or write
	changes  map[string][]string // the names of the topics, by what is different about them
}

// choice is a topic of the backup that is to be restored under a name.
type choice struct {
	Topic
	name, source string
}

func byName(cluster statemsg.Catalog) map[string]statemsg.ListedTopic {
	topics := make(map[string]statemsg.ListedTopic, len(cluster.Topics))
	for _, t := range cluster.Topics {
		topics[t.Name] = t
	}
	return topics
}

func newPlan(s *Snapshot, cluster statemsg.Catalog, opts Options) (*plan, error) {
	p := &plan{snapshot: s, cluster: cluster, opts: opts, queued: map[uuid.UUID]bool{}, changes: map[string][]string{}}
	if opts.Replicas < 0 || opts.Replicas > cluster.Brokers {
		return nil, fmt.Errorf("the cluster has %d brokers, so a topic cannot have %d replicas", cluster.Brokers, opts.Replicas)
	}
	if err := p.choose(); err != nil {
		return nil, err
	}
	existing := byName(cluster)
	var taken []string
	var missing []choice
	for _, c := range p.chosen {
		if t, exists := existing[c.name]; !exists {
			missing = append(missing, c)
		} else if t.Source != c.source {
			taken = append(taken, c.name)
		}
	}
	if len(taken) > 0 {
		return nil, fmt.Errorf("the cluster already has %s: a restore overwrites no topic, so delete what is in the way, or restore under other names", nameSome(taken))
	}
	p.findQueued()
	if p.notes = s.preparedNotes(); opts.whole() {
		p.notes = s.Notes()
		p.noteSponsors()
		if len(missing) > 0 || len(p.chosen) == 0 {
			p.fitClusterSettings(len(existing) > len(p.chosen)-len(missing))
		}
	}
	for _, c := range missing {
		t, err := p.fit(c)
		if err != nil {
			return nil, fmt.Errorf("topic %q: %w", c.name, err)
		}
		p.create = append(p.create, t)
	}
	for _, change := range slices.Sorted(maps.Keys(p.changes)) {
		p.notes = append(p.notes, nameSome(p.changes[change])+": "+change)
	}
	return p, nil
}

func (p *plan) choose() error {
	unknown, used := maps.Clone(p.opts.Topics), map[string]bool{}
	for _, t := range p.snapshot.Topics {
		name, wanted := p.opts.Topics[t.Name]
		if p.opts.whole() {
			name = t.Name
		} else if !wanted {
			continue
		}
		if err := topic.CheckNewName(name); err != nil {
			return err
		}
		if _, staging := delaymsg.Target(name); staging {
			return fmt.Errorf("%q is the name of a staging topic", name)
		}
		if used[name] {
			return fmt.Errorf("two topics cannot both be restored as %q", name)
		}
		used[name] = true
		delete(unknown, t.Name)
		// A restore of single topics leaves out their groups, so it must not pass for a part of a whole one.
		source := fmt.Sprintf("backup %s, topic %s", p.opts.Backup, t.Name)
		if !p.opts.whole() {
			source += ", alone"
		}
		p.chosen = append(p.chosen, choice{t, name, source})
	}
	if len(unknown) > 0 {
		return fmt.Errorf("the backup does not have %s", nameSome(slices.Sorted(maps.Keys(unknown))))
	}
	return nil
}

func (p *plan) findQueued() {
	for _, q := range p.snapshot.Queues {
		for _, progress := range q.Partitions {
			p.queued[progress.Topic] = true
		}
	}
	for _, l := range p.snapshot.Ledgers {
		p.queued[l.Topic] = p.queued[l.Topic] || l.DeadLetters
	}
}

// noteSponsors warns of the queues that write dead letters with the rights of a user.
func (p *plan) noteSponsors() {
	for _, g := range p.snapshot.GroupSettings {
		if _, user, ok := strings.Cut(g.Settings["sponsor"], " "); ok && p.opts.WithoutAccess {
			p.notef("with authentication on, queue %q is halted until user %q may write its dead letters, or its dead-letter topic is set again", g.Name, user)
		}
	}
}

// fitClusterSettings adds to the cluster's settings, and changes none. A cluster that has topics of
// its own gets none at all, since a shorter retention would delete their records or offsets.
func (p *plan) fitClusterSettings(inUse bool) {
	p.settings = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(p.snapshot.Settings)) {
		value := p.snapshot.Settings[name]
		own, set := p.cluster.Settings[name]
		replicas, _ := strconv.Atoi(value)
		switch {
		case set && own == value:
		case set:
			p.notef("the cluster keeps %s=%q, where the backup has %q", name, own, value)
		case inUse:
			p.notef("the cluster has other topics, so it does not get the backup's %s=%q", name, value)
		case (name == topic.ReplicasSetting || name == minInSync) && replicas > p.cluster.Brokers:
			p.settings[name] = strconv.Itoa(p.cluster.Brokers)
			p.notef("the cluster gets %s=%d, its number of brokers, where the backup has %d", name, p.cluster.Brokers, replicas)
		default:
			p.settings[name] = value
		}
	}
}

func (p *plan) notef(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

// changed notes a difference, which is reported once for all the topics that share it.
func (p *plan) changed(c choice, format string, args ...any) {
	change := fmt.Sprintf(format, args...)
	p.changes[change] = append(p.changes[change], c.name)
}

// fit returns the topic to create.
func (p *plan) fit(c choice) (statemsg.ListedTopic, error) {
	t := statemsg.ListedTopic{Topic: c.Topic, Source: c.source}
	t.Name, t.ID, t.FormerIDs = c.name, uuid.New(), nil
	if c.name == c.Name { // a dead letter names its topic, too
		t.FormerIDs = append(slices.Clip(c.FormerIDs[max(0, len(c.FormerIDs)+1-statemsg.MaxFormerIDs):]), c.ID)
	}
	if c.Staging != nil {
		t.Staging = &statemsg.Staging{ID: uuid.New(), IDPartitions: c.Staging.IDPartitions}
	}
	if t.Replicas = int16(p.opts.Replicas); t.Replicas == 0 {
		t.Replicas = int16(min(int(c.Replicas), p.cluster.Brokers))
	}
	if t.Replicas != c.Replicas {
		p.changed(c, "the replication factor is %d, and was %d", t.Replicas, c.Replicas)
	}

	clusterSettings := topic.Overrides{}
	maps.Copy(clusterSettings, p.settings)
	maps.Copy(clusterSettings, p.cluster.Settings)
	defaults := clusterSettings.Defaults()
	settings := p.pinned(c, defaults)
	p.dropUnsupported(c, settings)
	if asked := defaults.Settings(settings).MinInSync; asked > int(t.Replicas) && t.Replicas < c.Replicas {
		settings[minInSync] = strconv.Itoa(int(t.Replicas))
		p.changed(c, "%s is %d, and was %d", minInSync, t.Replicas, asked)
	}
	maps.Copy(settings, p.opts.Settings)

	var edits []topic.Edit
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		edits = append(edits, topic.Edit{Name: name, Value: settings[name]})
	}
	settings, err := defaults.Edited(nil, edits)
	if inForce := defaults.Settings(settings); inForce.Delete && inForce.Retention >= 0 {
		p.changed(c, "retention.ms counts anew from the restore, and then deletes all the restored records together")
	}
	t.Settings = settings
	return t, err
}

// pinned returns a topic's own settings, and those that it had by default wherever its new cluster's
// defaults differ. A topic that is restored alone keeps all that its old cluster had set.
func (p *plan) pinned(c choice, defaults topic.Defaults) topic.Overrides {
	settings, former := topic.Overrides{}, topic.Overrides(topic.Overrides(p.snapshot.Settings).Defaults())
	spared := topic.Overrides{}
	for _, s := range topic.Table {
		was, set := former.Value(s)
		is, _ := topic.Overrides(defaults).Value(s)
		if _, own := c.Settings[s.Name]; own || was == is && (!set || p.opts.whole()) {
			continue
		}
		settings[s.Name] = was
		if _, replaced := p.opts.Settings[s.Name]; replaced {
			continue
		}
		if instead := sparing(s.Name, was); instead != nil && p.queued[c.ID] {
			maps.Copy(spared, instead)
			p.changed(c, "the former default %s=%q is left out, since as the topic's own it would remove unfinished jobs or dead letters", s.Name, was)
		} else if was != is {
			p.changed(c, "%s=%q is set on the topic, since this cluster's default is %q", s.Name, was, is)
		}
	}
	maps.Copy(settings, c.Settings)
	maps.Copy(settings, spared)
	return settings
}

// sparing returns what stands in for a default that spares the records which queues need, or nil
// if it is no such default. A topic's own settings spare nothing.
func sparing(name, value string) topic.Overrides {
	switch s := (topic.Overrides{name: value}).Settings(); {
	case name == "retention.bytes" && s.RetentionBytes >= 0:
		return topic.Overrides{name: "-1"}
	case s.Compact && s.Delete:
		return topic.Overrides{name: "delete"}
	case s.Compact: // the limits had no effect, and must not delete a key's last record now
		return topic.Overrides{name: "delete", "retention.ms": "-1", "retention.bytes": "-1"}
	}
	return nil
}

// dropUnsupported drops the settings that the cluster would refuse.
func (p *plan) dropUnsupported(c choice, settings topic.Overrides) {
	if settings[topic.RemoteStorage] == "true" && !p.cluster.HasStore {
		delete(settings, topic.RemoteStorage)
		p.changed(c, "tiered storage is off, since the cluster has no object store, so the brokers' disks must hold every record")
	}
	for name, value := range settings {
		if (topic.Overrides{name: value}).CheckHonoured(nil, formats.NewestLevel) != nil {
			delete(settings, name)
			p.changed(c, "%s=%q is left out, since it had no effect", name, value)
		}
	}
}

// nameSome lists topics for a message.
func nameSome(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxNamed)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	switch list := strings.Join(quoted, ", "); {
	case len(names) == 1:
		return "topic " + list
	case len(names) > maxNamed:
		return fmt.Sprintf("topics %s and %d more", list, len(names)-maxNamed)
	default:
		return "topics " + list
	}
}

package checker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/replication"
)

const (
	changePause = 250 * time.Millisecond
	// One topic in keptOneIn is never deleted, the first among them.
	keptOneIn = 8
	// namesResting is how many deleted topics' names wait before the oldest is used again.
	namesResting = 2
)

// Changes is the workload of topic changes. One client creates topics, writes to them,
// grows and reconfigures them, reads them back and deletes most, and uses their names again.
type Changes struct {
	// Prefix begins the name of each topic.
	Prefix string

	cluster Cluster
	topics  []*changingTopic // the last of each name
	created int
	current *changingTopic
	resting []*changingTopic
	retired Verdict // on the topics whose names were used again
	// standing is what the healed cluster's brokers still had wrong when Finish ended.
	standing Verdict
}

// Prepare implements Workload.
func (w *Changes) Prepare(_ context.Context, c Cluster) error {
	w.cluster = c
	return nil
}

// Run implements Workload.
func (w *Changes) Run(ctx context.Context) {
	for ctx.Err() == nil {
		w.current = w.next()
		if w.current.live(ctx, changePause) == nil && w.current.deleted && w.current.isCertain() {
			w.resting = append(w.resting, w.current)
		}
	}
}

func (w *Changes) next() *changingTopic {
	t := &changingTopic{addrs: w.cluster.Addrs, name: fmt.Sprint(w.Prefix, len(w.topics)), kept: w.created%keptOneIn == 0}
	w.created++
	if len(w.resting) <= namesResting {
		w.topics = append(w.topics, t)
		return t
	}
	old := w.resting[0]
	w.resting = w.resting[1:]
	w.retired.Add(old.judge())
	t.name, t.firstWriter = old.name, len(old.audits[0].writers)
	w.topics[slices.Index(w.topics, old)] = t
	return t
}

// Finish implements Workload.
func (w *Changes) Finish(ctx context.Context) error {
	if w.current != nil {
		if err := w.current.live(ctx, 0); err != nil {
			return err
		}
	}
	err := finishEach(w.topics, func(t *changingTopic) error { return t.finish(ctx, w.cluster) })
	// A broker learns of changes a moment late, so only what it never corrects is an anomaly.
	unfinished := Persist(ctx, func() error {
		found, err := w.survey()
		if err != nil {
			return err
		}
		if w.standing = found; len(found.Anomalies) > 0 {
			return errors.New("the brokers' topics are not as they were changed")
		}
		return nil
	})
	return errors.Join(err, unfinished)
}

// topicView is what one broker has of a topic.
type topicView struct {
	partitions int // 0 if it knows no such topic
	setting    string
	folders    int
}

// survey compares every broker's topics with the changes that were acknowledged.
func (w *Changes) survey() (v Verdict, err error) {
	link := NewLink(w.cluster.Addrs...)
	defer link.Close()
	members, err := link.describeAny()
	if err != nil {
		return v, err
	}
	for _, b := range members.Brokers {
		views, err := w.viewsOf(b.NodeID)
		if err != nil {
			return v, err
		}
		for _, t := range w.topics {
			v.Add(t.judgeView(b.NodeID, views[t.name]))
		}
	}
	return v, nil
}

func (w *Changes) viewsOf(broker int32) (map[string]topicView, error) {
	link := NewLink(w.cluster.Addrs[broker-1])
	defer link.Close()
	all, err := link.Describe()
	if err != nil {
		return nil, err
	}
	dirs, err := replication.LogDirs(w.cluster.Dirs[broker-1])
	if err != nil {
		return nil, err
	}
	views := map[string]topicView{}
	for _, t := range w.topics {
		var view topicView
		if at := slices.IndexFunc(all.Topics, func(known kmsg.MetadataResponseTopic) bool { return *known.Topic == t.name }); at >= 0 {
			view.partitions = len(all.Topics[at].Partitions)
			if view.setting, err = link.topicSetting(t.name, changedSetting); err != nil {
				return nil, err
			}
		}
		for _, dir := range dirs {
			if strings.HasPrefix(filepath.Base(filepath.Dir(dir)), t.name+"-") {
				view.folders++
			}
		}
		views[t.name] = view
	}
	return views, nil
}

// Judge implements Workload. A change that did not last is Lost, a deleted topic that
// stays is Revived, and its records under a new topic of its name are Garbled.
func (w *Changes) Judge() (v Verdict) {
	v.Add(w.retired)
	v.Add(w.standing)
	for _, t := range w.topics {
		v.Add(t.judge())
	}
	v.ByTopic = map[string]int{w.Prefix + "*": v.Acknowledged}
	return v
}

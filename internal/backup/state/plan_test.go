package state

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
)

type settings = map[string]string

func TestAPlanFitsTheCluster(t *testing.T) {
	other := []statemsg.ListedTopic{{Topic: storedTopic("other", 1)}}
	for name, c := range map[string]struct {
		own, defaults settings // in the backup
		cluster       statemsg.Catalog
		opts          Options
		queued        bool

		replicas        int16
		want, toCluster settings
		note            string
	}{
		"fewer brokers": {
			own: settings{minInSync: "3"}, defaults: settings{"default.replication.factor": "3"}, cluster: statemsg.Catalog{Brokers: 2},
			replicas: 2, want: settings{minInSync: "2"}, toCluster: settings{"default.replication.factor": "2"}, note: "the replication factor is 2, and was 3",
		},
		"more replicas":       {cluster: statemsg.Catalog{Brokers: 5}, opts: Options{Replicas: 5}, replicas: 5, note: "is 5, and was 3"},
		"no store":            {own: settings{"remote.storage.enable": "true"}, note: "tiered storage is off"},
		"a store":             {own: settings{"remote.storage.enable": "true"}, cluster: statemsg.Catalog{HasStore: true}, want: settings{"remote.storage.enable": "true"}},
		"a refused old value": {own: settings{"unclean.leader.election.enable": "true"}, note: "is left out"},
		"a shorter default": {
			cluster: statemsg.Catalog{Settings: settings{"log.retention.ms": "1000"}}, defaults: settings{"log.retention.ms": "-1"},
			want: settings{"retention.ms": "-1"}, note: "the cluster keeps log.retention.ms",
		},
		"a cluster in use": {
			cluster: statemsg.Catalog{Topics: other}, defaults: settings{"log.retention.ms": "1000"},
			want: settings{"retention.ms": "1000"}, note: "the cluster has other topics",
		},
		"a size limit that spared a queue": {
			cluster: statemsg.Catalog{Topics: other}, defaults: settings{"log.retention.bytes": "1000"}, queued: true, want: settings{"retention.bytes": "-1"},
		},
		"a size limit that spared a queue, for its topic alone": {
			opts: Options{Topics: settings{"t": "u"}}, defaults: settings{"log.retention.bytes": "1000"}, queued: true,
			want: settings{"retention.bytes": "-1"}, note: "would remove unfinished jobs",
		},
		"compaction that spared a queue": {
			cluster: statemsg.Catalog{Topics: other}, defaults: settings{"log.cleanup.policy": "compact"}, own: settings{"retention.ms": "5"}, queued: true,
			want: settings{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}, note: "would remove unfinished jobs",
		},
		"compaction with retention that spared a queue": {
			cluster: statemsg.Catalog{Topics: other}, defaults: settings{"log.cleanup.policy": "compact,delete"}, queued: true, want: settings{"cleanup.policy": "delete"},
		},
		"compaction that the operator asks for": {
			cluster: statemsg.Catalog{Topics: other}, defaults: settings{"log.cleanup.policy": "compact"}, queued: true,
			opts: Options{Settings: settings{"cleanup.policy": "compact"}}, want: settings{"cleanup.policy": "compact"},
		},
		"alone": {
			cluster: statemsg.Catalog{Settings: settings{"log.retention.ms": "1000"}}, defaults: settings{"log.retention.ms": "1000"},
			opts: Options{Topics: settings{"t": "u"}, Settings: settings{"segment.ms": "9000"}},
			want: settings{"retention.ms": "1000", "segment.ms": "9000"}, note: "retention.ms counts anew",
		},
	} {
		t.Run(name, func(t *testing.T) {
			stored := storedTopic("t", 1)
			stored.Replicas, stored.Settings = 3, c.own
			s := &Snapshot{Topics: []Topic{stored}, Settings: c.defaults}
			if c.queued {
				s.Queues = []statemsg.Queue{{Partitions: []statemsg.Progress{{Partition: statemsg.Partition{Topic: stored.ID}}}}}
			}
			if c.replicas == 0 {
				c.replicas, c.cluster.Brokers = 3, 3
			}
			p, err := newPlan(s, c.cluster, c.opts)
			if err != nil {
				t.Fatal(err)
			}
			if got := p.create[0]; got.Replicas != c.replicas || fmt.Sprint(got.Settings, p.settings) != fmt.Sprint(c.want, c.toCluster) {
				t.Errorf("the topic has %d replicas and %v, and the cluster gets %v", got.Replicas, got.Settings, p.settings)
			}
			expectText(t, strings.Join(p.notes, "\n"), c.note)
		})
	}
}

func TestAPlanRefuses(t *testing.T) {
	s := &Snapshot{Topics: []Topic{storedTopic("a", 1), storedTopic("b", 1)}}
	for want, opts := range map[string]Options{
		`does not have topic "c"`: {Topics: settings{"c": "c"}},
		"cannot both be":          {Topics: settings{"a": "x", "b": "x"}},
		"is reserved":             {Topics: settings{"a": "__consumer_offsets"}},
		"cannot have 2 replicas":  {Replicas: 2},
		"unknown topic setting":   {Settings: settings{"colour": "red"}},
	} {
		_, err := newPlan(s, statemsg.Catalog{Brokers: 1}, opts)
		expectText(t, fmt.Sprint(err), want)
	}
}

func TestNothingIsImportedBeyondTheRecords(t *testing.T) {
	stored := storedTopic("t", 1)
	at := statemsg.Partition{Topic: stored.ID}
	m := newMapping(&Snapshot{Topics: []Topic{stored}}, []Target{{From: "t", ID: stored.ID, Partitions: 1}}, func(string, int32) int64 { return 10 })
	queue := func(p statemsg.Progress) []statemsg.Queue {
		p.Partition = at
		return []statemsg.Queue{{Partitions: []statemsg.Progress{p}}}
	}
	ledger := func(sent ...[2]int64) []statemsg.Ledgers {
		return []statemsg.Ledgers{{Partition: at, Redrives: []statemsg.Ledger{{ID: 1, Mailboxes: []statemsg.Mailbox{{Partition: at, Sent: sent}}}}}}
	}
	for _, c := range [][2]any{
		{m.queues(queue(statemsg.Progress{Start: 11})), queue(statemsg.Progress{Start: 10})},
		{
			m.queues(queue(statemsg.Progress{Done: [][2]int64{{8, 12}}, Retries: []statemsg.Retry{{First: 13, Last: 13}}, OpenJobs: []statemsg.OpenJob{{Offset: 13}}})),
			queue(statemsg.Progress{Done: [][2]int64{{8, 9}}}),
		},
		{m.ledgers(ledger([2]int64{0, 11}, [2]int64{12, 13}), nil), ledger([2]int64{0, 10})},
	} {
		if !reflect.DeepEqual(c[0], c[1]) {
			t.Errorf("got %+v, want %+v", c[0], c[1])
		}
	}
}

func TestDecodeRefusesWhatItCannotRestore(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"future":1}`: "has version 2",
		`{}`:                       "has version 0",
		`{"version":1,"future":1}`: "unknown field",
		`{"version":1,"topics":[`:  "unreadable",
		`{"version":1,"topics":[{"name":"t","partitions":2000000000}]}`: "2000000000 partitions",
	} {
		_, err := Decode(strings.NewReader(text))
		expectText(t, fmt.Sprint(err), want)
	}
}

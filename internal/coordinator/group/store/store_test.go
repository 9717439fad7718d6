package store

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

var (
	orders    = Topic{"orders", [16]byte{1}}
	newOrders = Topic{"orders", [16]byte{2}}
	payments  = Topic{"payments", [16]byte{3}}

	stable = classic.Generation{
		Number: 7, ProtocolType: "consumer", Protocol: "range", Leader: "a", Assigned: true,
		Members: []classic.Member{{
			Identity: classic.Identity{MemberID: "a", InstanceID: "i"}, ClientID: "c", ClientHost: "h",
			SessionTimeout: time.Second, RebalanceTimeout: time.Minute,
			Protocols: []classic.Protocol{{Name: "range", Metadata: []byte{1}}}, Assignment: []byte{2},
		}},
	}
)

func commit(group string, topic Topic, partition int32, at int64) *Commit {
	offset := Offset{Partition: partition, Offset: 42, LeaderEpoch: -1, Metadata: "m", Time: at, Retention: 100}
	return &Commit{Group: group, MetadataVersion: 9, Topics: []TopicOffsets{{topic, []Offset{offset}}}}
}

func apply(t rapid.TB, s *Store, records ...Record) {
	t.Helper()
	for _, r := range records {
		data := Encode(r)
		if err := s.Apply(data); err != nil {
			t.Fatal(err)
		}
		clear(data)
	}
}

// held lists a group's offsets as "topic/partition".
func held(s *Store, group string) string {
	var names []string
	for _, t := range s.Offsets(group) {
		for _, o := range t.Offsets {
			names = append(names, fmt.Sprintf("%s/%d", t.Name, o.Partition))
		}
	}
	return strings.Join(names, " ")
}

// The bytes are spelled out because brokers have them on disk.
func TestRecordFormat(t *testing.T) {
	const ordersHex = "0c6f7264657273" + "01000000000000000000000000000000"
	for want, record := range map[string]Record{
		"0101" + "0267" + "12" + "02" + ordersHex + "02" + "065401026d0ac801": commit("g", orders, 3, 5),
		"0102" + "0267" + "0a" + "0e10636f6e73756d65720a72616e6765026101" + "02" + "0261026902630268" +
			"80a8d6b907" + "80e0ba84bf03" + "020a72616e67650201" + "0202": &SaveGeneration{"g", 5, stable},
		"0103" + "0267" + "020274040204": &DeleteOffsets{"g", []Partitions{{"t", []int32{1, 2}}}},
		"0104" + "0267":                  &DeleteGroup{"g"},
		"0105" + "0267" + "0a":           &Expire{"g", 5},
		"0106" + ordersHex:               &DropTopic{orders},
	} {
		data := Encode(record)
		if got := hex.EncodeToString(data); got != want {
			t.Errorf("%T is stored as\n%s, want\n%s", record, got, want)
		}
		if got, err := decode(data); err != nil || !reflect.DeepEqual(got, record) {
			t.Errorf("%+v came back as %+v, %v", record, got, err)
		}
		for size := range data {
			if _, err := decode(data[:size]); err == nil {
				t.Errorf("%T was accepted with %d of its %d bytes", record, size, len(data))
			}
		}
		if _, err := decode(append(data, 0)); err == nil {
			t.Errorf("%T was accepted with a byte too many", record)
		}
	}
}

func TestAnUnknownRecordChangesNothing(t *testing.T) {
	var s Store
	apply(t, &s, commit("g", orders, 0, 0))
	before := s.Freeze()()
	for want, unknown := range map[string][]byte{
		"format version 2": {2, 1, 0xab},
		"type 99":          {1, 99, 0xab},
		"malformed":        append(Encode(commit("g", orders, 1, 0)), 0), // a field too many
		`"streams" group`:  Encode(&SaveChange{Group: "g", Change: managed.Change{Kind: "streams"}}),
	} {
		if err := s.Apply(unknown); err == nil || !strings.Contains(err.Error(), want) || !bytes.Equal(s.Freeze()(), before) {
			t.Errorf("got %v, want an error about %s and no change", err, want)
		}
	}
	if err := new(Store).Restore([]byte{2}); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("a newer snapshot gave %v", err)
	}
}

func TestOffsetsBelongToOneTopicID(t *testing.T) {
	var s Store
	apply(t, &s, commit("g", orders, 0, 0), commit("g", payments, 0, 0), commit("h", orders, 0, 0), commit("g", newOrders, 1, 0))
	if got := held(&s, "g"); got != "orders/1 payments/0" {
		t.Errorf("after a commit to the new topic: %s", got)
	}
	apply(t, &s, &DropTopic{orders})
	if g, h := held(&s, "g"), held(&s, "h"); g != "orders/1 payments/0" || h != "" {
		t.Errorf("after the old topic was dropped: %q and %q", g, h)
	}
}

func TestExpiry(t *testing.T) {
	var s Store
	expect := func(now int64, due bool, want string) {
		t.Helper()
		if got := slices.Contains(s.Expired(now, 0), "g"); got != due {
			t.Errorf("at %d: due is %t", now, got)
		}
		apply(t, &s, &Expire{"g", now})
		if got := held(&s, "g"); got != want {
			t.Errorf("at %d: the group has %q, want %q", now, got, want)
		}
	}
	apply(t, &s, commit("g", orders, 0, 0), &SaveGeneration{"g", 0, stable})
	expect(1000, false, "orders/0") // it has members
	apply(t, &s, &SaveGeneration{Group: "g", Time: 1000}, commit("g", orders, 1, 1050))
	expect(1099, false, "orders/0 orders/1")
	expect(1100, true, "orders/1")
	expect(1150, true, "")
	if s.Len() != 0 {
		t.Error("the group outlived its last offset")
	}

	apply(t, &s, &SaveGeneration{Group: "unused", Time: 10})
	if early, late := s.Expired(20, 10), s.Expired(20, 11); len(early) != 0 || len(late) != 1 {
		t.Errorf("a group without offsets is due %v, and then %v", early, late)
	}
}

func TestAFullStoreTakesCommitsThatDoNotGrowIt(t *testing.T) {
	var s Store
	apply(t, &s, commit("g", orders, 0, 0))
	longer := commit("g", orders, 0, 0)
	longer.Topics[0].Offsets[0].Metadata += "m"
	full := s.offsetBytes
	if !s.Fits(commit("g", orders, 0, 1), full-1) || s.Fits(commit("g", orders, 1, 0), full) || s.Fits(longer, full) || !s.Fits(longer, full+1) {
		t.Error("only growth past the limit may be refused")
	}
}

// A replica that is restored from a snapshot must be the same as one that
// applied every record, and deleting every group must free every byte.
func TestSnapshotsLoseNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var whole, restored Store
		groups := []string{"", "g", "h"}
		for range rapid.IntRange(1, 40).Draw(t, "records") {
			group := rapid.SampledFrom(groups).Draw(t, "group")
			topic := rapid.SampledFrom([]Topic{orders, newOrders, payments}).Draw(t, "topic")
			partition, now := rapid.Int32Range(0, 2).Draw(t, "partition"), rapid.Int64Range(0, 300).Draw(t, "now")
			record := rapid.SampledFrom([]Record{
				commit(group, topic, partition, now), commit(group, topic, partition+1, now),
				&SaveGeneration{group, now, stable}, &SaveGeneration{Group: group, Time: now},
				&DeleteOffsets{group, []Partitions{{topic.Name, []int32{partition}}}},
				&DeleteGroup{group}, &Expire{group, now}, &DropTopic{topic},
			}).Draw(t, "record")
			apply(t, &whole, record)
			apply(t, &restored, record)
			if err := restored.Restore(restored.Freeze()()); err != nil {
				t.Fatal(err)
			}
		}
		if whole.Len()+restored.Len() > 0 && !reflect.DeepEqual(whole.state, restored.state) || whole.MetadataVersion() != restored.MetadataVersion() {
			t.Fatalf("got %+v, want %+v", restored.state, whole.state)
		}
		for _, group := range groups {
			apply(t, &whole, &DeleteGroup{group})
		}
		if whole.offsetBytes != 0 || whole.Len() != 0 {
			t.Fatalf("%d bytes and %d groups are left", whole.offsetBytes, whole.Len())
		}
	})
}

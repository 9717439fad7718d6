package controller

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"weak"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/replication"
)

const (
	// GroupsTopic holds the state of consumer groups.
	GroupsTopic = "__consumer_offsets"
	// GroupsPartitions is the number of partitions of GroupsTopic.
	GroupsPartitions = 12
	// TransactionsTopic holds the state of transactional ids.
	TransactionsTopic = "__transaction_state"
	// TransactionsPartitions is the number of partitions of TransactionsTopic.
	TransactionsPartitions = 12
	// QueuesTopic holds the progress of share groups.
	QueuesTopic = "__share_group_state"
	// QueuesPartitions is the number of partitions of QueuesTopic.
	QueuesPartitions = 6
)

// Broker is a member of the cluster.
type Broker struct {
	ID int32 `json:"id"`
	// Host and Port are what clients are told. Host is empty until the broker
	// has first registered.
	Host string `json:"host,omitempty"`
	Port int32  `json:"port,omitempty"`
	Rack string `json:"rack,omitempty"`
	// Listeners has its other addresses for clients, from feature level 2.
	Listeners Listeners `json:"listeners,omitempty"`
	// Raft is where the other brokers reach it. It is empty for a broker alone.
	Raft string `json:"raft,omitempty"`
	// Draining is set from its decommission until it has left.
	Draining bool `json:"draining,omitempty"`
	// Folder identifies the broker's data folder, and FolderSince is the index
	// at which that folder registered: 0 for a founder's.
	Folder      string `json:"folder"`
	FolderSince uint64 `json:"folderSince,omitempty"`
}

// Topic is one incarnation of a topic. One that is deleted and created again gets a new ID.
type Topic struct {
	Name       string          `json:"name"`
	ID         uuid.UUID       `json:"id"`
	Internal   bool            `json:"internal,omitempty"`
	Overrides  topic.Overrides `json:"overrides,omitempty"`
	Partitions []Partition     `json:"partitions"`
	// Level is the feature level at which the topic was created, or a staging topic's target. 0
	// stands for level 1.
	Level formats.Level `json:"level,omitempty"`
	// GrownFrom is how many partitions a staging topic had before it first grew at feature level 2.
	GrownFrom int32 `json:"grownFrom,omitempty"`
	// Tiered says that remote.storage.enable=true is in force. See TieringInert.
	Tiered bool `json:"tiered,omitempty"`
	// WasTiered says that it was turned off, so that objects may be left to remove.
	WasTiered bool `json:"wasTiered,omitempty"`
	// Restoring keeps clients, queues, delays, retention and compaction from a topic while a restore
	// fills it. Provenance is nil unless a restore created it, and for a staging topic.
	Restoring  bool        `json:"restoring,omitempty"`
	Provenance *Provenance `json:"provenance,omitempty"`
	// RestoredAt is topic.Settings.RestoredAt.
	RestoredAt int64 `json:"restoredAt,omitempty"`

	defaults topic.Defaults // the cluster's, as of the image that holds t
}

// AskedSettings returns what t's overrides and the cluster's defaults ask of all its partitions.
func (t *Topic) AskedSettings() topic.Settings {
	s := t.defaults.Settings(t.EffectiveOverrides())
	s.Tiering.Discard = t.WasTiered && !t.Tiered
	// The producers of an older topic may have been using the names of job headers for their own ends.
	s.Admission.RefuseBadJobs = t.Level >= formats.Level2
	s.RestoredAt = t.RestoredAt
	if t.Restoring {
		return whileRestoring(s)
	}
	return s
}

// Settings returns the settings of one of t's partitions. As in Kafka, min.insync.replicas is capped
// at the number of replicas.
func (t *Topic) Settings(partition int32) topic.Settings {
	s := t.AskedSettings()
	s.MinInSync = t.Partitions[partition].MinInSync(s)
	return s
}

// Partition says where a partition lives.
type Partition struct {
	Group    replication.GroupID `json:"group"`             // never reused
	Replicas []int32             `json:"replicas"`          // the preferred leader first
	Created  uint64              `json:"created,omitempty"` // the index of the command that created it
	Placement
}

// MinInSync returns how many of p's replicas must be in sync under its topic's settings.
func (p Partition) MinInSync(s topic.Settings) int { return min(s.MinInSync, p.replicationFactor()) }

// Image is the cluster's metadata as of one index of the controller's log.
// Once published, neither it nor anything that it returns may be changed. A
// *Topic is shared between images for as long as the topic stays the same.
type Image struct {
	index           uint64
	level           formats.Level // 0 stands for level 1
	brokers         map[int32]Broker
	topics          map[string]*Topic
	names           map[uuid.UUID]string
	groups          map[string]topic.Overrides // settings, by consumer or share group
	settings        clusterSettings
	policy          *access.Policy
	nextGroup       replication.GroupID
	nextProducerID  int64
	producerIDFloor int64     // a restore's; brokers give out no id below it from the blocks that they hold
	receipts        []receipt // oldest first
	membership      membership
	storeClaim      StoreClaim
	copied          map[string]*Topic // the topics whose partitions a draft may change in place

	parent  weak.Pointer[Image] // the image from which this one was drafted
	touched map[string]bool     // the topics put or deleted since then
	load    *roleCounts         // counts all target replicas; nil in a draft, and until a command has been applied
}

// foundingImage is the state before the first command. Every replica derives
// it for itself, so it is part of the format and must never change.
func foundingImage(clusterID string, founders map[int32]string) *Image {
	img := newImage()
	for id, folder := range founders {
		img.brokers[id] = Broker{ID: id, Folder: folder}
	}
	img.membership.Quorum = Partition{Group: controllerGroup, Replicas: slices.Sorted(maps.Keys(founders))}
	img.nextGroup = controllerGroup + 1
	img.foundInternal(clusterID, GroupsTopic, GroupsPartitions)
	img.foundInternal(clusterID, TransactionsTopic, TransactionsPartitions)
	img.foundInternal(clusterID, QueuesTopic, QueuesPartitions)
	return img
}

// foundInternal spreads a coordinator's topic over the founders.
func (img *Image) foundInternal(clusterID, name string, partitions int) {
	ids := slices.Sorted(maps.Keys(img.brokers))
	assignment := make([][]int32, partitions)
	for p := range assignment {
		place := int(img.nextGroup-controllerGroup-1) + p // each topic continues the rotation of the one before
		first, round := place%len(ids), place/len(ids)
		assignment[p] = []int32{ids[first]}
		for follower := range min(3, len(ids)) - 1 {
			distance := 1 + (round+follower)%(len(ids)-1)
			assignment[p] = append(assignment[p], ids[(first+distance)%len(ids)])
		}
	}
	img.put(Topic{
		Name:       name,
		ID:         uuid.NewSHA1(uuid.Nil, []byte(clusterID+"/"+name)),
		Internal:   true,
		Overrides:  topic.Overrides{"cleanup.policy": "compact"},
		Partitions: img.newPartitions(assignment, false),
	})
}

func newImage() *Image {
	return &Image{brokers: map[int32]Broker{}, topics: map[string]*Topic{}, names: map[uuid.UUID]string{}, groups: map[string]topic.Overrides{}, settings: newClusterSettings(nil), policy: new(access.Policy), touched: map[string]bool{}}
}

// Index rises with every change, and means the same on every broker.
func (img *Image) Index() uint64 { return img.membership.Leap + img.index }

// Topic looks a topic up by name.
func (img *Image) Topic(name string) (*Topic, bool) {
	t, ok := img.topics[name]
	return t, ok
}

// TopicByID looks a topic up by id.
func (img *Image) TopicByID(id [16]byte) (*Topic, bool) {
	return img.Topic(img.names[id])
}

// Topics returns all topics, ordered by name.
func (img *Image) Topics() []*Topic {
	return slices.SortedFunc(maps.Values(img.topics), func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
}

// Changed yields each topic that differs from an older image, in no order: as it was
// and as it is, with nil where it is absent.
func (img *Image) Changed(older *Image) iter.Seq2[*Topic, *Topic] {
	return func(yield func(was, is *Topic) bool) {
		if img.parent.Value() == older {
			for name := range img.touched {
				if was, is := older.topics[name], img.topics[name]; was != is && !yield(was, is) {
					return
				}
			}
			return
		}
		deleted := len(older.topics)
		for name, is := range img.topics {
			was := older.topics[name]
			if was != nil {
				deleted--
			}
			if was != is && !yield(was, is) {
				return
			}
		}
		if deleted == 0 {
			return
		}
		for name, was := range older.topics {
			if img.topics[name] == nil && !yield(was, nil) {
				return
			}
		}
	}
}

// Broker looks a broker up by id.
func (img *Image) Broker(id int32) (Broker, bool) {
	b, ok := img.brokers[id]
	return b, ok
}

// Brokers returns all brokers, live or not, ordered by id.
func (img *Image) Brokers() []Broker {
	return slices.SortedFunc(maps.Values(img.brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
}

// Issued reports whether group had been assigned to a partition as of this image. Group ids are
// never reused, so an issued group that is in no topic has been deleted for good, however old the
// image is. A group that is not issued may belong to a newer image.
func (img *Image) Issued(group replication.GroupID) bool {
	skipped := slices.ContainsFunc(img.membership.Skipped, func(first replication.GroupID) bool { return first <= group && group < first+groupLeap })
	return group != controllerGroup && group < img.nextGroup && !skipped
}

// draft returns a copy that may be changed until it is published.
func (img *Image) draft() *Image {
	next := *img
	next.brokers, next.topics, next.names = maps.Clone(img.brokers), maps.Clone(img.topics), maps.Clone(img.names)
	next.groups = maps.Clone(img.groups)
	next.copied = map[string]*Topic{}
	next.parent, next.touched, next.load = weak.Make(img), map[string]bool{}, nil
	return &next
}

// put stores t with img's defaults. It takes a copy, so that it cannot change a published topic.
func (img *Image) put(t Topic) {
	img.topics[t.Name] = &t
	t.defaults = img.Defaults(t.Name)
	img.names[t.ID] = t.Name
	img.touched[t.Name] = true
}

// roleCounts counts the target replicas of all partitions. The caller may change the result.
func (img *Image) roleCounts() roleCounts {
	if l := img.load; l != nil {
		return roleCounts{leads: maps.Clone(l.leads), follows: maps.Clone(l.follows), successors: maps.Clone(l.successors)}
	}
	load := newRoleCounts()
	for _, t := range img.topics {
		load.countAll(t.Partitions, 1)
	}
	return load
}

// recount sets a finished draft's load, by updating its parent's for the topics that have changed.
func (img *Image) recount(parent *Image) {
	load := parent.roleCounts()
	for was, is := range img.Changed(parent) {
		if was != nil {
			load.countAll(was.Partitions, -1)
		}
		if is != nil {
			load.countAll(is.Partitions, 1)
		}
	}
	img.load = &load
}

func (img *Image) newPartitions(assignment [][]int32, pinned bool) []Partition {
	partitions := make([]Partition, len(assignment))
	for i, replicas := range assignment {
		partitions[i] = Partition{Group: img.nextGroup, Replicas: replicas, Created: img.index, Placement: Placement{Pinned: pinned}}
		img.nextGroup++
	}
	return partitions
}

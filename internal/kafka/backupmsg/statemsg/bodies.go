package statemsg

import (
	"time"

	"github.com/google/uuid"
)

// Limits of a hold.
const (
	MaxHold = 30 * time.Second
	// MaxPreparedListed is how many prepared transactions a shard names when it is released.
	MaxPreparedListed = 200
)

// Hold is the body of a HoldRequest. Without Release it makes commits wait in all shards of the
// transactions, and is answered with Tickets once every committed transaction has all its markers.
type Hold struct {
	// Token is random. A request that is repeated with it takes no second hold.
	Token  uint64 `json:"token"`
	Millis int64  `json:"millis,omitempty"` // after which the hold lapses
	// Release ends the hold that gave these tickets. The answer is Released.
	Release Tickets `json:"release,omitempty"`
}

// Tickets identify, by shard, one unbroken hold by one leader.
type Tickets []uint64

// Released says how a hold went.
type Released struct {
	// Held says that no transaction committed between the answer to the hold and the release.
	Held     bool       `json:"held"`
	Prepared []Prepared `json:"prepared,omitempty"`
	// Unlisted counts the prepared transactions beyond MaxPreparedListed.
	Unlisted int `json:"unlisted,omitempty"`
}

// Section is a part of a cluster's state that is read at one moment.
type Section string

// The sections, and the types that they hold.
const (
	CatalogSection Section = "catalog" // Catalog
	UsersSection   Section = "users"   // []User
	PolicySection  Section = "policy"  // Access, without Users
	GroupsSection  Section = "groups"  // []Group, of one shard
	QueuesSection  Section = "queues"  // []Queue, of one shard
	LedgersSection Section = "ledgers" // []Ledgers; each partition is read at its own moment
)

// PageBytes is the most of a section that one Page has.
const PageBytes = 2 << 20

// Export is the body of an ExportRequest, and is answered with a Page. With no Snapshot it reads a
// section anew. SNAPSHOT_NOT_FOUND says to begin again.
type Export struct {
	Section  Section `json:"section"`
	Shard    int32   `json:"shard,omitempty"`
	Snapshot uint64  `json:"snapshot,omitempty"`
	Position int     `json:"position,omitempty"`
}

// Page is a part of a section's JSON.
type Page struct {
	Data []byte `json:"data"`
	// Snapshot is what to ask for next, or 0 after the last page.
	Snapshot uint64 `json:"snapshot,omitempty"`
}

// Catalog is a cluster's metadata.
type Catalog struct {
	ClusterID      string            `json:"clusterId"`
	Time           int64             `json:"time"`
	NextProducerID int64             `json:"nextProducerId"`
	Settings       map[string]string `json:"settings,omitempty"`
	Topics         []ListedTopic     `json:"topics,omitempty"`
	GroupSettings  []GroupSettings   `json:"groupSettings,omitempty"`

	Brokers     int   `json:"brokers"` // that take new replicas
	HasStore    bool  `json:"hasStore,omitempty"`
	Users       int   `json:"users,omitempty"`
	GroupShards int32 `json:"groupShards"`
	QueueShards int32 `json:"queueShards"`
}

// ListedTopic is a topic, and the restore that creates or created it.
type ListedTopic struct {
	Topic
	// Source names the backup, and the topic in it.
	Source    string `json:"source,omitempty"`
	Restoring bool   `json:"restoring,omitempty"`
}

// MaxImportItems limits each list of an Import, and of its Access.
const MaxImportItems = 1000

// Import is the body of an ImportRequest, and is answered with Imported. Its parts are carried out in
// this order, and each is safe to repeat.
type Import struct {
	// Settings are the cluster's. As with GroupSettings and Access, what the cluster has stays.
	Settings       map[string]string `json:"settings,omitempty"`
	NextProducerID int64             `json:"nextProducerId,omitempty"`
	// Topics are created with the restoring mark, unless they exist with that Source.
	Topics        []ListedTopic   `json:"topics,omitempty"`
	GroupSettings []GroupSettings `json:"groupSettings,omitempty"`
	// Groups, Queues and Ledgers may change only what concerns topics that have the mark.
	Groups  []Group   `json:"groups,omitempty"`
	Queues  []Queue   `json:"queues,omitempty"`
	Ledgers []Ledgers `json:"ledgers,omitempty"`
	// Open lifts the mark of these topics.
	Open   []uuid.UUID `json:"open,omitempty"`
	Access Access      `json:"access,omitzero"`
}

// Imported tells the operator what was left out, and why.
type Imported struct {
	Notes []string `json:"notes,omitempty"`
}

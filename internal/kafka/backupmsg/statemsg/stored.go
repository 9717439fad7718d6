package statemsg

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// The types in this file are also stored in backups, so their JSON never changes its meaning.
// Times are Unix milliseconds.

// Text is a name or a note that a client chose. It is a JSON string, or {"base64": ...} if it is not UTF-8.
type Text string

type binaryText struct {
	Bytes []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{[]byte(t)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var binary binaryText
	err := json.Unmarshal(data, &binary)
	*t = Text(binary.Bytes)
	return err
}

// Topic is a user's topic, with its staging topic.
type Topic struct {
	Name       string            `json:"name"`
	ID         uuid.UUID         `json:"id"`
	Partitions int32             `json:"partitions"`
	Replicas   int16             `json:"replicas"`
	Settings   map[string]string `json:"settings,omitempty"`  // only those set on the topic
	Compacted  bool              `json:"compacted,omitempty"` // by those or by the cluster's
	// Level is the feature level at which it was created, which decides whether it refuses bad job headers.
	Level   int      `json:"level"`
	Staging *Staging `json:"staging,omitempty"`
	// QueueKeys has, for each partition, the number from which the readers of its redriven batches and
	// the ids of its ledgers are derived.
	QueueKeys []uint64 `json:"queueKeys"`
	// FormerIDs are the ids that it had before it was restored, which its dead letters may name.
	FormerIDs []uuid.UUID `json:"formerIds,omitempty"`
}

// MaxFormerIDs is through how many restores a topic remembers its ids.
const MaxFormerIDs = 16

// Staging is the topic that holds a topic's delayed records. It has as many partitions.
type Staging struct {
	ID uuid.UUID `json:"id"`
	// IDPartitions is over how many of them ids and schedules are spread.
	IDPartitions int32 `json:"idPartitions"`
}

// Partition names a partition by its topic's id.
type Partition struct {
	Topic uuid.UUID `json:"topic"`
	Index int32     `json:"partition"`
}

// GroupSettings are those of a consumer group or a queue, which need not exist.
type GroupSettings struct {
	Name Text `json:"name"`
	// Settings has each source's value under SOURCE.NAME, and the one in force under NAME.
	Settings map[string]string `json:"settings"`
}

// Group is a consumer group with its committed offsets, or a share group.
type Group struct {
	Name    Text     `json:"name"`
	Share   bool     `json:"share,omitempty"`
	Offsets []Offset `json:"offsets,omitempty"`
	// Incarnation tells a share group from a deleted one of its name. A backup leaves it out.
	Incarnation int64 `json:"incarnation,omitempty"`
}

// Offset is a committed offset.
type Offset struct {
	Partition
	Offset   int64 `json:"offset"`
	Metadata Text  `json:"metadata,omitempty"`
}

// Queue is a share group's progress.
type Queue struct {
	Name       Text       `json:"name"`
	Partitions []Progress `json:"partitions,omitempty"`
	// JobIDWindow is for how many milliseconds the id of a finished job counts, and FinishedJobs
	// has those ids, oldest first.
	JobIDWindow  int64         `json:"jobIdWindow,omitempty"`
	FinishedJobs []FinishedJob `json:"finishedJobs,omitempty"`
	// Incarnation is that of the Group that it belongs to. A backup leaves it out.
	Incarnation int64 `json:"incarnation,omitempty"`
}

// Progress is a queue's progress in one partition. It has no locks: a record that a worker holds
// has the outcome of its last failed attempt, or none.
type Progress struct {
	Partition
	Start    int64      `json:"start"`              // the first offset that is not finished
	Done     [][2]int64 `json:"done,omitempty"`     // the first and last offsets of finished runs after it
	Retries  []Retry    `json:"retries,omitempty"`  // ascending
	Errors   []Failure  `json:"errors,omitempty"`   // of retries that may expire
	Letters  []Letter   `json:"letters,omitempty"`  // dead, and not yet known to be in their topic
	OpenJobs []OpenJob  `json:"openJobs,omitempty"` // ascending

	Dead       int64 `json:"dead,omitempty"`
	Published  int64 `json:"published,omitempty"` // dead letters
	Lost       int64 `json:"lost,omitempty"`
	Duplicates int64 `json:"duplicates,omitempty"`

	// Ledger is the ID that the queue's Ledger in this partition has or would have. That ledger's
	// Redriven counts against Dead only if the two have the same Lineage.
	Ledger  uint64 `json:"ledger"`
	Lineage uint64 `json:"lineage"`

	// Continues marks, in an import, a further part of a Progress that was too large for one request.
	Continues bool `json:"continues,omitempty"`
}

// Retry is consecutive records that have failed alike.
type Retry struct {
	First    int64 `json:"first"`
	Last     int64 `json:"last"`
	Attempts int16 `json:"attempts,omitempty"`
	Crashes  int16 `json:"crashes,omitempty"`
	Due      int64 `json:"due,omitempty"`
	Expires  int64 `json:"expires,omitempty"`
}

// Failure is the last error of a record.
type Failure struct {
	Offset int64 `json:"offset"`
	Error  Text  `json:"error"`
}

// Letter is a dead record, and where its dead letter goes.
type Letter struct {
	Offset    int64  `json:"offset"`
	Attempts  int16  `json:"attempts"`
	Rejected  bool   `json:"rejected,omitempty"`
	Expired   bool   `json:"expired,omitempty"`
	Error     Text   `json:"error,omitempty"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

// JobIDBytes is the size of a job id's digest: the first bytes of its SHA-256.
const JobIDBytes = 16

// OpenJob is an unfinished record that holds a job id.
type OpenJob struct {
	Offset int64  `json:"offset"`
	ID     []byte `json:"id"`
}

// FinishedJob is a job id whose record has finished.
type FinishedJob struct {
	ID   []byte `json:"id"`
	Time int64  `json:"time"`
}

// Ledgers is what queues keep in a partition beside its records.
type Ledgers struct {
	Partition
	// DeadLetters says that queues have written dead letters to it, which the cluster's defaults
	// then do not delete.
	DeadLetters bool     `json:"deadLetters,omitempty"`
	Redrives    []Ledger `json:"redrives,omitempty"`
}

// Ledger says which dead letters have been sent back to one queue in a partition.
type Ledger struct {
	ID        uint64    `json:"id"`
	Mailboxes []Mailbox `json:"mailboxes,omitempty"`
	Lineage   uint64    `json:"lineage"`
	Redriven  int64     `json:"redriven,omitempty"`
	// Queue names, in an import, the queue against whose dead records Redriven counts.
	Queue Text `json:"queue,omitempty"`
}

// Mailbox is a dead-letter partition, and the offsets in it that have been sent back.
type Mailbox struct {
	Partition
	Sent [][2]int64 `json:"sent"` // ascending; each the first offset, and the one after the last
}

// Access is who may do what.
type Access struct {
	Users  []User        `json:"users,omitempty"`
	Quotas []quota.Quota `json:"quotas,omitempty"`
	ACLs   []access.ACL  `json:"acls,omitempty"`
}

// User has SCRAM credentials, by Kafka's number of the mechanism.
type User struct {
	Name        string           `json:"name"`
	Credentials access.Passwords `json:"credentials"`
}

// Prepared is an open two-phase transaction.
type Prepared struct {
	ID       string `json:"id"`
	Producer int64  `json:"producer"`
	Epoch    int16  `json:"epoch"`
	Started  int64  `json:"started"`
}

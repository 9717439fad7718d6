// Package formats numbers the formats that a broker stores, or speaks to other
// brokers. Whoever raises one keeps reading the released ones, which have fixtures
// in test/release.
package formats

// The newest versions that this build writes. It writes one above 1 only once the
// cluster's Level allows that.
const (
	Log              = 1 // segments, indexes, manifests and marks
	Journal          = 1
	Replication      = 2 // the identity, checkpoints and Bolt records
	Controller       = 2
	PartitionState   = 2
	PartitionCommand = 1
	GroupState       = 1
	GroupRecord      = 1
	Transactions     = 1
	Queues           = 1
	Delays           = 2
	PeerProtocol     = 1
	Tiered           = 1 // objects of records, and index pages
	Backup           = 1 // manifests, pages and chunks
)

// All returns the versions by the names under which they are shown.
func All() map[string]int {
	return map[string]int{
		"log":               Log,
		"journal":           Journal,
		"replication":       Replication,
		"controller":        Controller,
		"partition_state":   PartitionState,
		"partition_command": PartitionCommand,
		"group_state":       GroupState,
		"group_record":      GroupRecord,
		"transactions":      Transactions,
		"queues":            Queues,
		"delays":            Delays,
		"peer_protocol":     PeerProtocol,
		"tiered":            Tiered,
		"backup":            Backup,
	}
}

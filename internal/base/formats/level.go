package formats

// Level is a cluster's feature level. Two releases share each Raft group during
// an upgrade, so nobody writes an entry, field or call of a level until every
// broker supports it. A cluster's level never goes down.
type Level int16

const (
	// Level1 is that of the first release, which reports no level.
	Level1 Level = 1
	// Level2 is the first that brokers report.
	Level2 Level = 2

	// NewestLevel is the highest that this build supports.
	NewestLevel = Level2
)

package replication

import (
	"errors"
	"path/filepath"

	"github.com/raftwood/raftwood/internal/storage/journal"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// stateLogLimits keep a StateLog's segments small, since only whole segments can be dropped.
var stateLogLimits = log.Limits{SegmentBytes: stateLogWeight}

func (g *Group) logConfig(dir string) log.Config {
	cfg := log.Config{FS: g.host.cfg.FS, Dir: filepath.Join(dir, logFolder), Limits: g.limits(), Scarce: g.host.space.scarce.Load}
	if dir == g.dir { // an incoming snapshot does not use the journal
		cfg.Journal = g.stream()
	}
	return cfg
}

func (g *Group) limits() log.Limits {
	if g.cfg.Storage == StateLog {
		return stateLogLimits
	}
	return g.settings.Load().Limits
}

// createLog replaces dir with a folder that holds an empty log. The folder
// counts as a replica only once it has a checkpoint.
func (g *Group) createLog(fs vfs.FS, dir string, index uint64, offset int64) (entryLog, error) {
	if err := fs.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := vfs.MkdirAll(fs, dir); err != nil {
		return nil, err
	}
	if g.cfg.Storage == BoltLog {
		return createBoltLog(g.host.space, filepath.Join(dir, boltLogFile), index)
	}
	cfg := g.logConfig(dir)
	cfg.FS = fs
	return log.Create(cfg, index, offset)
}

func (g *Group) openLog() (entryLog, error) {
	if g.cfg.Storage == BoltLog {
		return openBoltLog(g.host.space, filepath.Join(g.dir, boltLogFile))
	}
	if g.hardState.uncleanReason() == hotBackup {
		if err := g.host.space.withReserve(func() error { return log.Salvage(g.logConfig(g.dir)) }); err != nil {
			return nil, err
		}
	}
	if err := g.host.space.withReserve(func() error { return log.Replay(g.logConfig(g.dir)) }); err != nil {
		return nil, asLogDamage(err)
	}
	return log.Open(g.logConfig(g.dir))
}

func (g *Group) stream() journal.Stream { return g.host.journal.Stream(uint64(g.cfg.ID)) }

// asLogDamage makes the loss of a replica's records in the journal count as damage to its log.
func asLogDamage(err error) error {
	if errors.Is(err, journal.ErrDamaged) {
		return errors.Join(err, log.ErrDamaged)
	}
	return err
}

package replication

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

const (
	votesFile    = "votes.db"
	identityFile = "identity"
	// identityKey is where the votes file holds the identity.
	identityKey = math.MaxUint64
)

// identity says which broker and cluster a data folder belongs to.
type identity struct {
	Node int32 `json:"node"`
	// Folder is a random id, which changes whenever the votes are lost.
	Folder string `json:"folder"`
	// Cluster is zero, and the rest empty, until the broker is in one.
	Cluster  uuid.UUID        `json:"cluster"`
	Founders map[int32]string `json:"founders,omitempty"`
	Members  Members          `json:"members"`
	// Level is the cluster's feature level, or 0 for level 1.
	Level formats.Level `json:"level,omitempty"`
}

func (id *identity) encode() []byte {
	encoded, _ := json.Marshal(id) // no field can fail
	return encoded
}

// loadIdentity opens the votes file and reads the identity from it. A second copy
// of the identity, in a file of its own, keeps the broker's id and cluster
// when the votes are lost.
func (m *membership) loadIdentity() (*identity, error) {
	path := filepath.Join(m.cfg.Dir, votesFile)
	record, err := m.votes.open(m.space, path)
	if errors.Is(err, log.ErrDamaged) {
		m.cfg.Logger.Error("the votes file is damaged; every replica will be re-replicated from its peers", "cause", err)
		if err := m.cfg.FS.Rename(path, path+damagedSuffix); err != nil {
			return nil, err
		}
		record, err = m.votes.open(m.space, path)
	}
	lost := errors.Is(err, fs.ErrNotExist)
	if lost {
		if record, err = vfs.ReadFile(m.cfg.FS, filepath.Join(m.cfg.Dir, identityFile)); err == nil {
			record, err = unseal(record)
		}
	}
	id := &identity{Node: m.cfg.ID}
	if err == nil {
		err = json.Unmarshal(record, id)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, log.ErrDamaged) {
		return nil, fmt.Errorf("cannot read the data folder %s: %w", m.cfg.Dir, err)
	}
	if id.Node != m.cfg.ID {
		return nil, fmt.Errorf("the data folder %s belongs to broker %d, not to broker %d", m.cfg.Dir, id.Node, m.cfg.ID)
	}
	if err := cmp.Or(id.checkNotRemoved(), id.checkLevel(m.cfg.MaxLevel)); err != nil {
		return nil, err
	}
	if id.Cluster != uuid.Nil && !m.cfg.fits(id.Members) {
		return nil, fmt.Errorf("the data folder %s belongs to another cluster, of brokers %v and not %v", m.cfg.Dir, id.Members.ids(), m.cfg.peerIDs())
	}
	if len(id.Members.Addrs) > 1 && m.cfg.Listener == nil {
		return nil, fmt.Errorf("the data folder %s belongs to a cluster of brokers %v, so this broker needs a Raft address", m.cfg.Dir, id.Members.ids())
	}
	if lost {
		id.Folder, m.votes.fresh = uuid.NewString(), true
		return id, m.storeIdentity(id)
	}
	return id, nil
}

func (m *membership) storeIdentity(id *identity) error {
	version := plainVersion
	if id.featureLevel() > formats.Level1 {
		version = leveledVersion
	}
	payload := id.encode()
	if err := m.votes.file.putAs(version, map[uint64][]byte{identityKey: payload}); err != nil {
		return err
	}
	// This also syncs the data folder, which makes the votes file's name durable.
	return m.space.withReserve(func() error {
		return vfs.WriteFile(m.cfg.FS, filepath.Join(m.cfg.Dir, identityFile), seal(version, payload))
	})
}

func (id *identity) checkNotRemoved() error {
	if slices.Contains(id.Members.Lost, id.Node) {
		return fmt.Errorf("broker %d was %w", id.Node, ErrFenced)
	}
	if slices.Contains(id.Members.Removed, id.Node) {
		return fmt.Errorf("broker %d was %w; to use this machine again, join with a new id and an empty data folder", id.Node, ErrRemoved)
	}
	return nil
}

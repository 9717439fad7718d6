package replication

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/vfs"
	"github.com/raftwood/raftwood/log"
)

const (
	votesFile    = "votes.db"
	identityFile = "identity"
	// identityKey is where the votes file holds the identity.
	identityKey = math.MaxUint64
)

// identity says whose a data folder is. It is also a broker's greeting.
type identity struct {
	Node int32 `json:"node"`
	// Folder is drawn anew whenever the votes are lost.
	Folder string `json:"folder"`
	// Cluster is zero, and Founders empty, until the cluster is founded.
	Cluster  uuid.UUID        `json:"cluster"`
	Founders map[int32]string `json:"founders,omitempty"`
}

func (id *identity) encode() []byte {
	encoded, _ := json.Marshal(id) // no field can fail
	return encoded
}

// openVotes opens the votes file and reads the identity from it. A second copy
// of the identity, in a file of its own, keeps the broker's id and cluster
// when the votes are lost.
func (h *Host) openVotes() (*identity, error) {
	path := filepath.Join(h.cfg.Dir, votesFile)
	record, err := h.readVotes(path)
	if errors.Is(err, log.ErrDamaged) {
		h.cfg.Logger.Error("the votes file is damaged; every replica will be refilled from its peers", "cause", err)
		if err := h.cfg.FS.Rename(path, path+damagedSuffix); err != nil {
			return nil, err
		}
		record, err = h.readVotes(path)
	}
	lost := errors.Is(err, fs.ErrNotExist)
	if lost {
		if record, err = vfs.ReadFile(h.cfg.FS, filepath.Join(h.cfg.Dir, identityFile)); err == nil {
			record, err = unseal(record)
		}
	}
	id := &identity{Node: h.cfg.ID}
	if err == nil {
		err = json.Unmarshal(record, id)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, log.ErrDamaged) {
		return nil, fmt.Errorf("cannot read the data folder %s: %w", h.cfg.Dir, err)
	}
	if id.Node != h.cfg.ID {
		return nil, fmt.Errorf("the data folder %s belongs to broker %d, not to broker %d", h.cfg.Dir, id.Node, h.cfg.ID)
	}
	if founders := slices.Sorted(maps.Keys(id.Founders)); len(founders) > 0 && !slices.Equal(founders, h.nodes) {
		return nil, fmt.Errorf("the data folder %s belongs to another cluster, of brokers %v and not %v", h.cfg.Dir, founders, h.nodes)
	}
	if lost {
		id.Folder = uuid.NewString()
		return id, h.storeIdentity(id)
	}
	return id, nil
}

// readVotes leaves the votes file open unless it is damaged.
func (h *Host) readVotes(path string) ([]byte, error) {
	file, err := openBolt(path)
	if err != nil {
		return nil, err
	}
	record, err := file.get(identityKey)
	if errors.Is(err, log.ErrDamaged) {
		return nil, errors.Join(err, file.close())
	}
	h.votes.file = file
	return record, err
}

func (h *Host) storeIdentity(id *identity) error {
	if err := h.votes.file.put(map[uint64][]byte{identityKey: id.encode()}); err != nil {
		return err
	}
	// This also syncs the folder, and so the votes file's name.
	return vfs.WriteFile(h.cfg.FS, filepath.Join(h.cfg.Dir, identityFile), seal(id.encode()))
}

// enterCluster learns the cluster's id from any peer that has it. Only when
// every peer answers that it has none does the lowest id found a cluster, so a
// broker that lost its folder never founds a second one.
func (h *Host) enterCluster(ctx context.Context) error {
	const pause, reportEvery = 20 * time.Millisecond, 10 * time.Second
	id := *h.identity.Load()
	report := time.Now().Add(time.Second)
	for id.Cluster == uuid.Nil {
		folders := map[int32]string{id.Node: id.Folder}
		var silent []error
		for _, node := range h.nodes {
			if node == id.Node {
				continue
			}
			peer, err := h.greet(ctx, node)
			if err != nil {
				silent = append(silent, fmt.Errorf("broker %d at %s: %w", node, h.cfg.Peers[node], err))
			} else if folders[node] = peer.Folder; peer.Cluster != uuid.Nil {
				id.Cluster, id.Founders = peer.Cluster, peer.Founders
			}
		}
		if id.Cluster == uuid.Nil && len(silent) == 0 && id.Node == h.nodes[0] {
			id.Cluster, id.Founders = uuid.New(), folders
		}
		if id.Cluster != uuid.Nil {
			return h.adopt(&id)
		}
		if time.Now().After(report) {
			report = time.Now().Add(reportEvery)
			h.cfg.Logger.Info("waiting for all brokers, to found the cluster", "missing", silent)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("the cluster was not founded: %w", context.Cause(ctx))
		}
	}
	return nil
}

func (h *Host) adopt(id *identity) error {
	if founders := slices.Sorted(maps.Keys(id.Founders)); !slices.Equal(founders, h.nodes) {
		return fmt.Errorf("the peers form a cluster of brokers %v, not %v", founders, h.nodes)
	}
	if err := h.storeIdentity(id); err != nil {
		return err
	}
	h.identity.Store(id)
	return nil
}

func (h *Host) greet(ctx context.Context, node int32) (identity, error) {
	var peer identity
	greeting, err := h.mesh.Greet(ctx, node)
	if err == nil {
		err = json.Unmarshal(greeting, &peer)
	}
	return peer, err
}

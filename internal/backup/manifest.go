// Package backup makes, checks, prunes and restores backups of a running cluster. It is a client of
// the cluster, and keeps the backups in an object store. docs/reference/backup-format.md describes
// what it stores, and why a prune is safe beside the other commands.
package backup

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

const (
	root            = "backups/"
	manifestsFolder = "manifests/"

	// clockSlack is how far the clocks of two machines may differ without either being wrong.
	clockSlack = 15 * time.Minute
)

var (
	idPattern      = regexp.MustCompile(`^\d{8}-\d{6}-[0-9a-f]{6}$`)
	clusterPattern = regexp.MustCompile(`^[\w-]{1,100}$`)

	errNewerFormat = errors.New("a newer release of Raftwood is needed")
)

// prefixOf returns the prefix of all that belongs to a cluster's backups. Clusters share nothing.
func prefixOf(cluster string) string { return root + cluster + "/" }

func manifestKey(cluster, id string) string { return prefixOf(cluster) + manifestsFolder + id }

func newID(now time.Time) string {
	var suffix [3]byte
	_, _ = rand.Read(suffix[:]) // It never fails.
	return fmt.Sprintf("%s-%x", now.UTC().Format("20060102-150405"), suffix)
}

// Summary describes a backup.
type Summary struct {
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	// Started is when the backup began. It holds all that had been acknowledged by then.
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
	// Topics and Partitions leave out the internal ones.
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	// Bytes is the size of the records, and Added what the backup wrote to the store.
	Bytes int64 `json:"bytes"`
	Added int64 `json:"added_bytes"`
	// Problem says why the manifest cannot be read. Only ID and Cluster are set beside it.
	Problem string `json:"problem,omitempty"`
}

// inFuture reports whether this machine's clock, or the one that dated the backup, is wrong. Such a
// backup sorts after those that were made since.
func (s Summary) inFuture() bool { return time.Until(s.Started) > clockSlack }

// manifest is the object whose existence makes a backup. Everything else is reached from it.
type manifest struct {
	Format  int    `json:"format"`
	Release string `json:"release"`
	Summary
	State []chunks.Ref `json:"state"` // the pages of a state.State
	Table []chunks.Ref `json:"table"` // the pages of the entries of all partitions
}

// envelope is the same in every format, so that damage is never taken for a newer format.
type envelope struct {
	Checksum chunks.Ref      `json:"sha256"`
	Backup   json.RawMessage `json:"backup"`
}

func putManifest(ctx context.Context, store objects.Store, key string, m *manifest) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	data, err := json.Marshal(envelope{chunks.RefOf(body), body})
	if err != nil {
		return err
	}
	if err := store.Put(ctx, key, data); err != nil {
		return fmt.Errorf("writing to %s: %w", store, err)
	}
	return nil
}

func decodeManifest(data []byte, cluster, id string) (*manifest, error) {
	var e envelope
	if json.Unmarshal(data, &e) != nil || chunks.RefOf(e.Backup) != e.Checksum {
		return nil, fmt.Errorf("%w: its manifest does not match its checksum", chunks.ErrDamaged)
	}
	// A field of another format may have another type, which leaves the others decoded.
	m := new(manifest)
	err := json.Unmarshal(e.Backup, m)
	switch {
	case m.Format > formats.Backup:
		return nil, fmt.Errorf("%w: the backup has format %d, from release %q, and this one reads up to format %d",
			errNewerFormat, m.Format, m.Release, formats.Backup)
	case err != nil:
		return nil, fmt.Errorf("%w: its manifest is invalid: %w", chunks.ErrDamaged, err)
	case m.Format < 1 || m.Cluster != cluster || m.ID != id:
		return nil, fmt.Errorf("%w: its manifest is that of backup %q of cluster %q", chunks.ErrDamaged, m.ID, m.Cluster)
	}
	return m, nil
}

// readManifest reads a damaged manifest twice, since the damage may have happened on the way.
func readManifest(ctx context.Context, store objects.Store, key, cluster, id string) (m *manifest, err error) {
	for range 2 {
		var data []byte
		if data, err = store.Get(ctx, key); err != nil {
			break
		}
		if m, err = decodeManifest(data, cluster, id); !errors.Is(err, chunks.ErrDamaged) {
			break
		}
	}
	return m, err
}

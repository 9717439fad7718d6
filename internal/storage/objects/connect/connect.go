// Package connect opens the object store that a user has named.
package connect

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

// Config names a store. Its fields are those of broker.ObjectStore, which describes them.
type Config struct {
	Location        string
	Endpoint        string
	Region          string
	Addressing      string
	CA              string
	CredentialsFile string
	InstanceRole    bool
}

// Open returns the store that cfg names. It does not reach the store, which may be down.
func Open(cfg Config) (objects.Store, error) {
	if store, ok := registered.Load(cfg.Location); ok {
		return store.(objects.Store), nil
	}
	if cfg.Location == "" {
		return nil, errors.New("no object store is named")
	}
	dir, err := filepath.Abs(cfg.Location)
	if err != nil {
		return nil, fmt.Errorf("object store: %w", err)
	}
	return objects.Folder(dir), nil
}

// Package connect opens the object store that a user has named.
package connect

import "github.com/raftwood/raftwood/internal/storage/objects"

// Open returns the store at a location.
func Open(location string) (objects.Store, error) { return objects.Folder(location), nil }

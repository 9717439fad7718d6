package chunks

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

// A notice is an empty object that retires the copy of the same name: no new backup relies on it.
const noticesFolder = "retired/"

func readNotices(ctx context.Context, store objects.Store, prefix string) (map[Copy]bool, error) {
	retired := map[Copy]bool{}
	for object, err := range store.List(ctx, prefix+noticesFolder, "") {
		if err != nil && !errors.Is(err, objects.ErrNotFound) {
			return nil, fmt.Errorf("listing %s: %w", store, err)
		}
		if c, ok := parseName(path.Base(object.Key)); ok {
			retired[c] = true
		}
	}
	return retired, nil
}

package brokertest

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/replication"
)

// ReplicaDirs returns the log folders that a broker's data folder has for a topic.
func ReplicaDirs(t testing.TB, dataDir, topic string) (dirs []string) {
	t.Helper()
	all, err := replication.LogDirs(dataDir)
	if err != nil {
		t.Fatal(err)
	}
	for _, dir := range all {
		if strings.HasPrefix(filepath.Base(filepath.Dir(dir)), topic+"-") {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

package delayq

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

func TestDamageToAnOpenBatchIsNeverReleased(t *testing.T) {
	for name, harm := range map[string]func(segment *os.File, at int64) error{
		"flipped bit": func(segment *os.File, at int64) error {
			_, err := segment.WriteAt([]byte{'s' ^ 1}, at)
			return err
		},
		"cut-off file": func(segment *os.File, _ int64) error { return segment.Truncate(0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			first, second := withHeaders("x-delay=3600000"), withHeaders("x-delay=3600000")
			first.Value, second.Value = []byte("first"), []byte("second")
			r.stageBatch(func() (batch.Batch, error) { return batch.Build(batch.None, batch.Producer{ID: 1}, first, second) })
			leader := r.leader((*replica).Partition)
			staged := payloads{from: r.replicas[leader].staging}
			defer staged.close()
			if got, err := staged.read(0); err != nil || string(got.Value) != "first" {
				t.Fatalf("read %q: %v", got.Value, err)
			}

			paths, err := filepath.Glob(filepath.Join(r.hosts.Dir(leader), "groups", "s-0.*", "log", "*.seg"))
			r.must(err)
			data, err := os.ReadFile(paths[0])
			r.must(err)
			segment, err := os.OpenFile(paths[0], os.O_WRONLY, 0)
			r.must(err)
			defer segment.Close()
			r.must(harm(segment, int64(bytes.Index(data, second.Value))))

			if got, err := staged.read(1); err == nil || errors.Is(err, errGone) {
				t.Fatalf("read %q from a damaged batch: %v", got.Value, err)
			}
		})
	}
}

// A frequent schedule reads its record for ever, from a segment that a sweep may have replaced.
func TestABatchInConstantUseIsClosedInTime(t *testing.T) {
	r := newRig(t)
	r.stage(batch.Producer{ID: 1}, false, "far x-delay=3600000")
	staged := payloads{from: r.queue().staging}
	defer staged.close()
	for round := 1; round == 1 || len(staged.open) > 0; round++ {
		if _, err := staged.read(0); err != nil || round*closeIdleEvery > 120_000 {
			t.Fatalf("the batch is open in round %d: %v", round, err)
		}
		if staged.closeIdle(); round == 1 && len(staged.open) == 0 {
			t.Fatal("the batch was closed at once")
		}
	}
}

package replication

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// boltRig writes one value under a few keys at a time, and knows which values may be found.
type boltRig struct {
	t        *testing.T
	disk     *faultfs.FS
	space    *diskSpace
	file     *boltFile
	serial   int
	possible []string
}

func newBoltRig(t *testing.T, seed uint64) *boltRig {
	r := &boltRig{t: t, disk: faultfs.New(t.TempDir(), seed)}
	r.disk.CoverBolt()
	r.space = newSpace(Config{Dir: t.TempDir(), FS: r.disk})
	r.open()
	t.Cleanup(func() { _ = r.file.close() })
	if err := r.put(); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *boltRig) open() {
	r.t.Helper()
	var err error
	if r.file, err = openBolt(r.space, filepath.Join(r.space.cfg.Dir, votesFile)); err != nil {
		r.t.Fatal(err)
	}
}

func (r *boltRig) put() error {
	r.serial++
	value := []byte(strings.Repeat(fmt.Sprint(r.serial, " "), 300*r.serial))
	err := r.file.put(map[uint64][]byte{1: value, 2: value, 3: value})
	if err == nil {
		r.possible = nil
	}
	r.possible = append(r.possible, string(value))
	return err
}

func (r *boltRig) rebootAndCheck() {
	r.t.Helper()
	_ = r.file.close()
	if err := r.disk.Reboot(); err != nil {
		r.t.Fatal(err)
	}
	r.open()
	for key := range uint64(3) {
		value, err := r.file.get(key + 1)
		if err != nil || !slices.Contains(r.possible, string(value)) {
			r.t.Fatalf("key %d holds %.8q after write %d: %v", key+1, value, r.serial, err)
		}
		r.possible = []string{string(value)}
	}
}

func TestBoltSurvivesFailedSyncsAndPowerCuts(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		r, random := newBoltRig(t, seed), rand.New(rand.NewPCG(seed, 0))
		for round := range 4 {
			if round > 0 {
				syncs, failing := 0, 1+random.IntN(2) // that of the data, or of the meta page
				r.disk.Inject(func(op faultfs.Op) error {
					if op.Kind == faultfs.Sync {
						if syncs++; syncs == failing {
							return syscall.EIO
						}
					}
					return nil
				})
				if err := r.put(); !errors.Is(err, syscall.EIO) {
					t.Fatalf("a failed sync gave %v", err)
				}
				r.disk.Inject(nil)
			}
			r.disk.CutAfter(random.IntN(20))
			for r.put() == nil {
			}
			r.rebootAndCheck()
		}
	}
}

func TestBoltGrowsIntoTheReserve(t *testing.T) {
	t.Parallel()
	r := newBoltRig(t, 1)
	r.disk.SetFull(true)
	r.serial = 20
	if err := r.put(); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("a full disk without a reserve gave %v", err)
	}
	if _, err := r.file.get(1); err != nil {
		t.Fatal(err)
	}
	r.disk.SetFull(false)
	r.space.adoptReserve()
	r.disk.SetFull(true)
	for range 3 {
		if err := r.put(); err != nil {
			t.Fatal(err)
		}
	}
	if held := r.space.reserve.held; held == reserveBytes || held < reserveBytes/2 {
		t.Errorf("the reserve holds %d bytes", held)
	}
	r.rebootAndCheck()
}

//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

// These are small, so that faults often meet uploads, index pages and the removal of objects.
const (
	uploadAfter  = 300 * time.Millisecond
	objectGrace  = time.Second
	storeTimeout = 2 * time.Second
	pageFanout   = 4
	localBytes   = 32 << 10
)

// storeFailures is the share of calls that fail on the rig of disks, at all times.
const storeFailures = 0.05

// expiringTopic loses its oldest objects to retention.
var expiringTopic = tieredTopic("tiered-retained", 1, 256<<10)

func tieredTopic(name string, partitions int32, retainBytes int) checker.Topic {
	return checker.Topic{Name: name, Partitions: partitions, SegmentBytes: localBytes, Cleaning: checker.Cleaning{RetainBytes: retainBytes, LocalBytes: localBytes}}
}

// tieredWorkloads need a scene with a store.
func tieredWorkloads() []checker.Workload {
	return []checker.Workload{
		&checker.Records{Topic: tieredTopic("tiered", 1, 0)},
		&checker.Records{Topic: expiringTopic},
		&checker.Transfers{Topic: tieredTopic("tiered-accounts", 2, 0)},
	}
}

// objectStore is the folder that a scene's brokers share.
type objectStore struct {
	dir    string
	faulty *objectstest.Store // through which the rig of disks reaches it
}

// withStore gives the brokers an object store. It follows the choice of a rig.
func (s *scene) withStore() *scene {
	s.store = &objectStore{dir: filepath.Join(filepath.Dir(s.dir(1)), "objects")} // which outlasts keepEvidence
	if err := os.MkdirAll(s.store.dir, 0o700); err != nil {
		s.t.Fatal(err)
	}
	if s.processes != nil {
		s.processes.flags = []string{"--object-store", s.store.dir, "--tiered-upload-after", uploadAfter.String()}
		for _, id := range s.network.machines {
			s.processes.place(s.network, id)
		}
		return s
	}
	faulty := objectstest.Wrap(objects.Folder(s.store.dir))
	faulty.Random(s.random.Uint64(), storeFailures)
	s.store.faulty, s.nodes.store = faulty, faulty
	var late sync.WaitGroup
	s.t.Cleanup(late.Wait)
	late.Go(func() {
		for notify.Sleep(s.t.Context(), objectGrace/4, nil) {
			_, _ = faulty.ApplyLate() // a call that has failed need not take effect
		}
	})
	return s
}

// loseStore takes the folder away, as when a file system is unmounted. A broker that starts meanwhile
// makes a new one, whose contents are gone once the file system is mounted again.
func loseStore(s *scene) injury {
	dir, away := s.store.dir, s.store.dir+".away"
	if err := os.Rename(dir, away); err != nil {
		s.t.Fatal(err)
	}
	return injury{working: s.network.ids, verify: s.awaitStoreProblem, heal: func() {
		s.await("the store's folder to be back", func() error {
			if err := os.RemoveAll(dir); err != nil {
				return err
			}
			return os.Rename(away, dir)
		})
	}}
}

// hangStore has the store answer no call. Those that it has taken are never answered.
func hangStore(s *scene) injury {
	return injury{working: s.network.ids, verify: s.awaitStoreProblem, heal: s.store.faulty.Fail(objectstest.Hang)}
}

// administer repeats try until it succeeds.
func (s *scene) administer(what string, try func(context.Context, *admin.Client, *kadm.Client) error) {
	s.await(what, func() error {
		ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
		defer cancel()
		cl, err := client.Connect(ctx, client.Config{Brokers: s.network.addrs()}, client.OwnRequests())
		if err != nil {
			return err
		}
		defer cl.Close()
		return try(ctx, admin.Wrap(cl), kadm.NewClient(cl))
	})
}

func (s *scene) awaitStoreProblem() {
	s.administer("the status to show the store's failure", func(ctx context.Context, a *admin.Client, _ *kadm.Client) error {
		report, err := a.Cluster(ctx)
		if err == nil && (report.Tiering == nil || len(report.Tiering.Problems) == 0) {
			err = fmt.Errorf("it has %+v", report.Tiering)
		}
		return err
	})
}

// awaitRemoval returns once the objects that retention has dropped so far are gone from the store.
func (s *scene) awaitRemoval() {
	var prefix string
	var start int64
	s.administer("the log start of "+expiringTopic.Name, func(ctx context.Context, a *admin.Client, k *kadm.Client) error {
		view, err := k.Metadata(ctx, expiringTopic.Name)
		if err != nil {
			return err
		}
		starts, err := k.ListStartOffsets(ctx, expiringTopic.Name)
		if err != nil {
			return err
		}
		prefix, start = remote.TopicPrefix(view.Cluster, view.Topics[expiringTopic.Name].ID), starts[expiringTopic.Name][0].Offset
		return errors.Join(view.Topics.Error(), starts.Error(), a.Reclaim(ctx)) // a restore or a recovery keeps all objects
	})
	s.await("the removal of objects", func() error {
		for object, err := range objects.Folder(s.store.dir).List(s.t.Context(), prefix, "") {
			if key, _ := remote.ParseKey(object.Key); err == nil && key.Name.End <= start {
				err = fmt.Errorf("%s is still there, though the log starts at %d", object.Key, start)
			}
			return err
		}
		return nil
	})
}

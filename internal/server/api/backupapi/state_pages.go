package backupapi

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// copiesPerSection is how many backups can page through one section at once. A further one
	// displaces the oldest, which then begins again.
	copiesPerSection = 2
	// sectionLifetime is how long a section is kept after a page of it was read.
	sectionLifetime = 15 * time.Second
)

// sections keeps the sections that are larger than a page, while clients read them. A section is
// about the size of its shard's checkpoint, so the shards' limits bound the memory.
type sections struct {
	mu   sync.Mutex
	kept []*keptSection // oldest first
}

type keptSection struct {
	name   statemsg.Section
	shard  int32
	id     uint64
	data   []byte
	expiry *time.Timer
}

func (k *keptSection) is(req statemsg.Export) bool {
	sharded := k.name == statemsg.GroupsSection || k.name == statemsg.QueuesSection
	return k.name == req.Section && (k.shard == req.Shard || !sharded)
}

// first returns the first page of data, and keeps the rest.
func (s *sections) first(req statemsg.Export, data []byte) statemsg.Page {
	if len(data) <= statemsg.PageBytes {
		return statemsg.Page{Data: data}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if copies := slices.DeleteFunc(slices.Clone(s.kept), func(k *keptSection) bool { return !k.is(req) }); len(copies) >= copiesPerSection {
		s.drop(copies[0])
	}
	k := &keptSection{name: req.Section, shard: req.Shard, id: rand.Uint64() | 1, data: data}
	k.expiry = time.AfterFunc(sectionLifetime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.drop(k)
	})
	s.kept = append(s.kept, k)
	return statemsg.Page{Data: data[:statemsg.PageBytes], Snapshot: k.id}
}

// next returns a later page. It matches the section too, for which the client's rights were checked.
func (s *sections) next(req statemsg.Export) (statemsg.Page, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.kept, func(k *keptSection) bool { return k.id == req.Snapshot && k.is(req) })
	if i < 0 {
		return statemsg.Page{}, kafkaerr.New(kerr.SnapshotNotFound, "the section is no longer kept: read it anew")
	}
	k := s.kept[i]
	if req.Position < 0 || req.Position > len(k.data) {
		return statemsg.Page{}, kafkaerr.New(kerr.InvalidRequest, "the section has %d bytes, and no position %d", len(k.data), req.Position)
	}
	if rest := k.data[req.Position:]; len(rest) > statemsg.PageBytes {
		k.expiry.Reset(sectionLifetime)
		return statemsg.Page{Data: rest[:statemsg.PageBytes], Snapshot: k.id}, nil
	}
	s.drop(k)
	return statemsg.Page{Data: k.data[req.Position:]}, nil
}

// drop forgets a section. The caller holds mu.
func (s *sections) drop(k *keptSection) {
	k.expiry.Stop()
	s.kept = slices.DeleteFunc(s.kept, func(other *keptSection) bool { return other == k })
}

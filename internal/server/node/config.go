package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/server/oauth"
	"github.com/raftwood/raftwood/internal/server/web"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/partition/remote"
)

// Config describes a node, apart from its Ports.
type Config struct {
	ID       int32
	Dir      string
	Peers    map[int32]string // Raft addresses, its own included; empty when alone
	Join     string           // the Raft address of a member, in place of Peers
	Rack     string
	CopyRate int64        // bytes per second; 0 for the default
	Logger   *slog.Logger // nil for silence
	Web      *web.Server  // where the node shows itself; nil for nowhere
	// AdminPassword is empty for none. Whether clients must log in is up to the Ports.
	AdminPassword string
	OAuth         oauth.Config  // the zero value takes no tokens
	MaxSession    time.Duration // of a SASL login; 0 for no limit
	// ObjectStore holds the old records of tiered topics, and is nil for none. All brokers need the same.
	ObjectStore objects.Store
	// Tier tunes the use of that store. Its own Store is ignored.
	Tier remote.Config

	// FS and Dial replace the disk and the network between brokers, CleanEvery the
	// pace of retention and compaction, MaxLevel the newest feature level that the
	// broker supports, and WallClock the time by which records age. All are optional.
	FS         vfs.FS
	Dial       func(ctx context.Context, node int32, addr string) (net.Conn, error)
	CleanEvery time.Duration
	WallClock  func() time.Time
	MaxLevel   formats.Level
	// ObjectGrace, if set, replaces the time for which an object stays once nothing refers to it.
	ObjectGrace time.Duration
	// BeforeRecoveryStep, if it is set and fails, cuts a recovery short.
	BeforeRecoveryStep func(step string) error
}

func (cfg Config) check(ports *Ports) error {
	if err := cmp.Or(cfg.checkAdminPassword(), cfg.checkPlace(ports)); err != nil {
		return err
	}
	switch {
	case cfg.ID < 0:
		return fmt.Errorf("broker id %d is negative", cfg.ID)
	case cfg.Dir == "":
		return errors.New("no data folder is given")
	case cfg.CopyRate < 0:
		return fmt.Errorf("copy rate %d is negative", cfg.CopyRate)
	case cfg.Tier.CacheBytes != 0 && cfg.Tier.CacheBytes < minTierCache:
		return fmt.Errorf("the cache for tiered records has %d bytes, but needs %d MiB or more", cfg.Tier.CacheBytes, minTierCache>>20)
	case cfg.Tier.UploadAfter < 0:
		return fmt.Errorf("the time until an upload, %v, is negative", cfg.Tier.UploadAfter)
	case cfg.MaxSession != 0 && cfg.MaxSession < time.Second:
		return fmt.Errorf("the longest session is %v, but must be 1s or more, or 0 for no limit", cfg.MaxSession)
	case len(cfg.Peers) == 0:
		return nil
	case cfg.Peers[cfg.ID] == "":
		return fmt.Errorf("the peers do not include this broker, id %d", cfg.ID)
	case ports.raft == nil:
		return errors.New("a broker with peers needs a Raft address")
	}
	owners := map[string]int32{}
	for _, id := range slices.Sorted(maps.Keys(cfg.Peers)) {
		address := cfg.Peers[id]
		if id < 0 {
			return fmt.Errorf("peer id %d is negative", id)
		}
		if _, _, err := splitReachable(fmt.Sprintf("peer %d's", id), address); err != nil {
			return err
		}
		if other, taken := owners[address]; taken {
			return fmt.Errorf("peers %d and %d have the same address, %s", other, id, address)
		}
		owners[address] = id
	}
	return nil
}

package partition

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/topic"
)

func TestRetentionCountsFromTheEndOfARestore(t *testing.T) {
	settings := topic.Settings{Delete: true, Retention: time.Minute, RetentionBytes: -1}
	onVirtual(t, 1, settings, func(t *testing.T, s *replicaSet) {
		s.produce(plain("a=1"))
		v := s.cut()
		into := s.restored(v, s.export(v))
		time.Sleep(time.Hour) // while other partitions are loaded
		into.configure(func(s *topic.Settings) { s.RestoredAt = time.Now().UnixMilli() })
		time.Sleep(59 * time.Second)
		into.clean()
		equal(t, "within the retention", consume(t, into.leader()), "0:a=1")
		time.Sleep(2 * time.Second)
		into.clean()
		equal(t, "after it", consume(t, into.leader()), "")
	})
}

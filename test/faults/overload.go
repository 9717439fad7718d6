//go:build faults

package faults

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/raftwood/raftwood/test/checker"
)

// floodTopic takes the bulk that overloads send. Its segments are large, since a
// roll waits for a sync and would pass for back-pressure.
var floodTopic = checker.Topic{Name: "flood", Partitions: 1, SegmentBytes: 128 << 20, Cleaning: checker.Cleaning{RetainBytes: 1}}

func floodRequest(acks int16, valueBytes int) []byte {
	req := checker.ProduceRequest(floodTopic.Name, 0, acks, batchOf(make([]byte, valueBytes)))
	req.TimeoutMillis = int32(time.Minute.Milliseconds())
	return checker.Frame(req)
}

// mob is a set of connections straight to brokers, past the proxies.
type mob struct {
	s       *scene
	conns   []net.Conn
	senders sync.WaitGroup
}

// join opens a connection, and sends data so many times, as fast as it is taken.
func (m *mob) join(id int32, data []byte, times int) net.Conn {
	conn, err := net.DialTimeout("tcp", m.s.network.listen[id], waitTimeout)
	if err != nil {
		m.leave()
		m.s.t.Fatalf("connection %d to broker %d: %v", len(m.conns)+1, id, err)
	}
	m.conns = append(m.conns, conn)
	conn = secured(conn, m.s.network.trust)
	m.senders.Go(func() {
		for range times {
			if _, err := conn.Write(data); err != nil {
				return
			}
		}
	})
	return conn
}

func (m *mob) leave() {
	for _, conn := range m.conns {
		_ = conn.(*net.TCPConn).SetLinger(0) // or the kernel would go on sending
		_ = conn.Close()
	}
	m.senders.Wait()
}

// floodLeader writes a large record, and returns who took it and at which offset.
func (s *scene) floodLeader() (leader int32, offset int64) {
	s.await("a leader of "+floodTopic.Name, func() (err error) {
		for _, leader = range s.network.ids {
			link := checker.NewLink(s.network.clients[leader].addr())
			offset, err = link.Produce(checker.ProduceRequest(floodTopic.Name, 0, acksAll, batchOf(make([]byte, 1e6))))
			if link.Close(); err == nil {
				break
			}
		}
		return err
	})
	s.note("  on broker %d", leader)
	return leader, offset
}

// The crowd. Its stalled requests come to 1.6 GB, and its unread responses to more.
const (
	idlers       = 2400
	dawdlers     = 2300 // each sends the start of a request
	hoarders     = 200  // each sends all of a large request but its end
	deafReaders  = 100
	hoardedBytes = 8 << 20

	// memoryLimit is about twice the sum of the client port's limits.
	memoryLimit = 1 << 30
)

// crowd opens 5,000 connections that are idle, stall, or never read.
func crowd(s *scene) injury {
	id, end := s.floodLeader()
	m := &mob{s: s}
	large, fetch := floodRequest(acksAll, hoardedBytes), checker.Frame(checker.FetchRequest(floodTopic.Name, 0, end))
	for range idlers {
		m.join(id, nil, 0)
	}
	for range dawdlers {
		m.join(id, large[:1+s.random.IntN(2000)], 1)
	}
	for range deafReaders {
		m.join(id, fetch, 50)
	}
	for range hoarders {
		m.join(id, large[:len(large)-1], 1)
	}
	return injury{since: time.Now(), working: s.network.ids, heal: m.leave, verify: func() {
		for range 30 {
			time.Sleep(100 * time.Millisecond)
			used := s.memoryOf(id)
			if s.tally.peakMemory = max(s.tally.peakMemory, used); used > memoryLimit {
				m.leave()
				s.t.Fatalf("broker %d uses %d MiB under a crowd", id, used>>20)
			}
		}
		s.awaitWrites(s.network.ids...)
	}}
}

// memoryOf leaves out mapped files, which are page cache. It is 0 but on Linux.
func (s *scene) memoryOf(id int32) int64 {
	if runtime.GOOS != "linux" {
		return 0
	}
	bytes, err := anonymousBytes(s.processes.PID(id))
	if err != nil {
		s.t.Fatalf("the memory of broker %d: %v", id, err)
	}
	return bytes
}

func anonymousBytes(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	var kib int64
	if _, rest, _ := strings.Cut(string(status), "RssAnon:"); err == nil {
		_, err = fmt.Sscan(rest, &kib)
	}
	return kib << 10, err
}

// outrunDisk stalls one partition's syncs on every broker, and offers it 256 MB
// at acks=1, which waits for no sync. Only back-pressure can hold that off.
func outrunDisk(s *scene) injury {
	const batchBytes, batches, takenLimit = 500_000, 512, 64 << 20
	id, _ := s.floodLeader()
	m := &mob{s: s}
	isFlood := func(path string) bool { return strings.Contains(path, "/"+floodTopic.Name+"-") }
	before := bytesUnder(s.dir(id), isFlood)
	heals := []func(){m.leave}
	for _, d := range s.nodes.disks {
		heals = append(heals, d.breakSyncsOf(isFlood, hangSync))
	}
	conn := m.join(id, floodRequest(acksLeader, batchBytes), batches)
	m.senders.Go(func() { _, _ = io.Copy(io.Discard, conn) })
	return injury{working: s.network.ids, heal: together(heals...), verify: func() {
		time.Sleep(2 * time.Second)
		if taken := bytesUnder(s.dir(id), isFlood) - before; taken > takenLimit {
			s.t.Errorf("broker %d took %d MiB that it could not sync", id, taken>>20)
		}
		s.awaitWrites(s.network.ids...)
	}}
}

func bytesUnder(dir string, match func(path string) bool) (sum int64) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && match(path) {
			if info, err := entry.Info(); err == nil {
				sum += info.Size()
			}
		}
		return nil // files come and go
	})
	return sum
}

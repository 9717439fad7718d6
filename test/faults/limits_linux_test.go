//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// confined is a cluster of processes that have little of something.
type confined struct {
	*proctest.Cluster
	t     *testing.T
	admin *kadm.Client
}

func launchConfined(t *testing.T, processes *proctest.Cluster) *confined {
	c := &confined{Cluster: processes, t: t}
	for _, id := range c.IDs() {
		c.Launch(id)
	}
	c.AwaitAll()
	c.admin = kadm.NewClient(c.client())
	return c
}

func (c *confined) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.Addrs()...), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(client.Close)
	return client
}

// retry waits for an attempt to succeed.
func (c *confined) retry(what string, waitTimeout time.Duration, attempt func(context.Context) error) {
	c.t.Helper()
	var last string
	wait.For(c.t, what, func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
		defer cancel()
		err := attempt(ctx)
		if err != nil && err.Error() != last {
			last = err.Error()
			c.t.Logf("%s: %v", what, err)
		}
		return err == nil
	})
}

func (c *confined) create(topic string, partitions int32, settings map[string]*string) {
	c.t.Helper()
	if _, err := c.admin.CreateTopic(c.t.Context(), partitions, int16(len(c.IDs())), settings, topic); err != nil {
		c.t.Fatal(err)
	}
}

// mountSmallDisk returns the folder of a new ext4 file system.
func mountSmallDisk(t *testing.T, size string) string {
	if os.Geteuid() != 0 {
		t.Skip("only root can mount a file system")
	}
	image, dir := filepath.Join(t.TempDir(), "image"), t.TempDir()
	for _, command := range [][]string{{"mkfs.ext4", "-q", "-b", "4096", "-m", "0", image, size}, {"mount", "-o", "loop", image, dir}} {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Skipf("this machine does not allow %s: %v: %s", command[0], err, out)
		}
	}
	t.Cleanup(func() {
		if err := syscall.Unmount(dir, syscall.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// takeLastByte plays another program on the same disk.
func takeLastByte(t *testing.T, disk string) {
	file, err := os.CreateTemp(disk, "other")
	if errors.Is(err, syscall.ENOSPC) {
		return
	} else if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for _, size := range []int{1 << 20, 4096, 4096} {
		for err = nil; err == nil; {
			_, err = file.Write(make([]byte, size))
		}
		_ = file.Sync() // it may give back what was held for delayed writes
	}
}

func TestEveryWayOfFreeingSpaceWorksFromNoFreeByte(t *testing.T) {
	const topic, partitions = "bulk", 2
	ways := map[string]func(*confined, context.Context) error{
		"retention": func(c *confined, ctx context.Context) error {
			done, err := c.admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1000")}}, topic)
			if err != nil {
				return err
			}
			return done[0].Err
		},
		"DeleteRecords": func(c *confined, ctx context.Context) error {
			var ends kadm.Offsets
			for partition := range int32(partitions) {
				ends.AddOffset(topic, partition, -1, -1)
			}
			done, err := c.admin.DeleteRecords(ctx, ends)
			return errors.Join(err, done.Error())
		},
		"DeleteTopics": func(c *confined, ctx context.Context) error {
			if _, err := c.admin.DeleteTopic(ctx, topic); !errors.Is(err, kerr.UnknownTopicOrPartition) {
				return err
			}
			return nil
		},
	}
	for name, free := range ways {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, restart without a reserve %v", name, restart), func(t *testing.T) {
				t.Parallel()
				disks := []string{mountSmallDisk(t, "64M"), mountSmallDisk(t, "64M"), mountSmallDisk(t, "64M")}
				processes := proctest.New(t, len(disks))
				for i, disk := range disks {
					processes.AddFlags(int32(i+1), "--data", filepath.Join(disk, "data"))
				}
				c := launchConfined(t, processes)
				c.create(topic, partitions, nil)
				c.create("after", 1, nil)
				c.fillWithRecords(topic, partitions)
				c.commitOffsets(topic, 12<<20)
				for _, disk := range disks {
					if info, err := os.Stat(filepath.Join(disk, "data", "reserve")); err != nil || info.Size() < 4<<20 {
						t.Fatalf("the reserve has been eaten: %v, %v", info, err)
					}
				}
				for i, disk := range disks {
					if restart {
						c.Kill(int32(i + 1))
						if err := os.Remove(filepath.Join(disk, "data", "reserve")); err != nil {
							t.Fatal(err)
						}
					}
					takeLastByte(t, disk)
				}
				if restart {
					c = launchConfined(t, processes)
				}

				c.retry(name, 5*time.Second, func(ctx context.Context) error { return free(c, ctx) })
				for _, disk := range disks {
					wait.For(t, "room on every disk", func() bool {
						var stat syscall.Statfs_t
						return syscall.Statfs(disk, &stat) == nil && int64(stat.Bavail)*stat.Bsize > 16<<20
					})
				}
				producer := c.client()
				c.retry("a write", 10*time.Second, func(ctx context.Context) error {
					return producer.ProduceSync(ctx, &kgo.Record{Topic: "after", Value: []byte("x")}).FirstErr()
				})
			})
		}
	}
}

func (c *confined) fillWithRecords(topic string, partitions int32) {
	producer := c.client(kgo.DisableIdempotentWrite(), kgo.RecordRetries(0))
	defer producer.Close()
	wait.For(c.t, "full disks", func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
		defer cancel()
		var records []*kgo.Record
		for i := range int32(10) {
			records = append(records, &kgo.Record{Topic: topic, Partition: i % partitions, Value: make([]byte, 200<<10)})
		}
		done := make(chan struct{})
		go func() { producer.ProduceSync(ctx, records...); close(done) }()
		select {
		case <-done:
		case <-ctx.Done():
		}
		full := 0
		for _, id := range c.IDs() {
			full += min(strings.Count(c.Output(id), "the disk is full"), 1)
		}
		return full > len(c.IDs())/2
	})
}

// commitOffsets offers so many bytes of offsets, or as many as it can in 3 s. They may be refused.
func (c *confined) commitOffsets(topic string, bytes int) {
	const metadataBytes, groups = 4000, 24
	ctx, cancel := context.WithTimeout(c.t.Context(), 3*time.Second)
	defer cancel()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, LeaderEpoch: -1, Metadata: strings.Repeat("m", metadataBytes)})
	var committers sync.WaitGroup
	for group := range groups {
		committers.Go(func() {
			for n := bytes / metadataBytes / groups; n > 0 && ctx.Err() == nil; n-- {
				_, _ = c.admin.CommitOffsets(ctx, fmt.Sprint("group-", group), offsets)
			}
		})
	}
	committers.Wait()
}

// startUnder runs three brokers, each as the arguments of a shell command.
func startUnder(t *testing.T, command string) *confined {
	program, err := proctest.Build()
	path := filepath.Join(t.TempDir(), "raftwood")
	if err == nil {
		err = os.WriteFile(path, program, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	return launchConfined(t, proctest.Program(fmt.Sprintf("#!/bin/sh\n%s '%s' \"$@\"\n", command, path)).New(t, 3))
}

// writeAndRead has each of a few producers write one record to each partition, and reads them all.
func (c *confined) writeAndRead(topic string, partitions int32, producers, size int) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 90*time.Second)
	defer cancel()
	value := make([]byte, size)
	var writers sync.WaitGroup
	for range producers {
		producer := c.client(kgo.ProducerBatchMaxBytes(62<<20), kgo.UnknownTopicRetries(-1))
		defer context.AfterFunc(ctx, producer.Close)() // a batch in flight outlasts its context
		writers.Go(func() {
			var records []*kgo.Record
			for partition := range partitions {
				records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: value})
			}
			if err := producer.ProduceSync(ctx, records...).FirstErr(); err != nil {
				c.t.Error(err)
			}
		})
	}
	writers.Wait()
	consumer := c.client(kgo.ConsumeTopics(topic))
	for left := producers * int(partitions); left > 0; left -= consumer.PollFetches(ctx).NumRecords() {
		if ctx.Err() != nil {
			c.t.Fatalf("%d records were not read", left)
		}
	}
	for _, id := range c.IDs() {
		for _, complaint := range []string{"too many open files", "cannot allocate memory", "out of memory"} {
			if strings.Contains(c.Output(id), complaint) {
				c.t.Errorf("broker %d says %q", id, complaint)
			}
		}
	}
}

func TestMorePartitionsThanDescriptors(t *testing.T) {
	c := startUnder(t, "ulimit -n 128 && exec")
	c.create("wide", 250, map[string]*string{"write.caching": new("true")})
	c.writeAndRead("wide", 250, 2, 100)
}

func TestLittleAddressSpace(t *testing.T) {
	c := startUnder(t, fmt.Sprintf("ulimit -v %d && exec", 4<<20))
	c.create("wide", 150, nil)
	c.writeAndRead("wide", 150, 2, 10<<10)
}

// Each broker is shown a cgroup's limit in a mount namespace of its own. The test
// watches what the kernel could not reclaim, where a real cgroup would kill.
func TestLargeBatchesInLittleMemory(t *testing.T) {
	const limit = 512 << 20
	if out, err := exec.Command("unshare", "-m", "true").CombinedOutput(); err != nil {
		t.Skipf("this machine allows no mount namespace: %v: %s", err, out)
	}
	t.Setenv("GOMEMLIMIT", "")
	c := startUnder(t, fmt.Sprintf(`exec unshare -m sh -c 'mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory &&
		echo %d | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes && exec "$@"' sh`, limit))
	c.create("large", 3, map[string]*string{"max.message.bytes": new(fmt.Sprint(62 << 20))})
	ctx, stop := context.WithCancel(t.Context())
	peak := make(chan int64, 1)
	go func() {
		var most int64
		for notify.Sleep(ctx, 10*time.Millisecond, nil) {
			for _, id := range c.IDs() {
				bytes, _ := anonymousBytes(c.PID(id)) // the cluster reports a broker's death
				most = max(most, bytes)
			}
		}
		peak <- most
	}()
	c.writeAndRead("large", 3, 4, 60<<20)
	stop()
	most := <-peak
	if t.Logf("the largest broker took %d MiB", most>>20); most == 0 || most > limit {
		t.Fail()
	}
}

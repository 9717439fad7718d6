//go:build s3

package s3

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/s3test"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	topic       = "history"
	records     = 400
	recordBytes = 10 << 10
	// stepTimeout only decides how soon a broken test fails.
	stepTimeout = time.Minute
)

// cluster has a source that tiers to S3, and an empty target for a restore.
type cluster struct {
	server         *s3test.Server
	source, target *proctest.Cluster
	printed        strings.Builder // by commands
}

func startCluster(t *testing.T, server *s3test.Server) *cluster {
	flags := []string{"--log-level", "debug", "--tiered-upload-after", "100ms"}
	return &cluster{
		server: server,
		source: proctest.Start(t, 3, slices.Concat(flags, server.Flags("tiered"))...),
		target: proctest.Start(t, 1, slices.Concat(flags, server.Flags("tiered"))...),
	}
}

func value(offset int64) []byte {
	data := make([]byte, recordBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(offset), byte(offset >> 8)}).Read(data)
	return data
}

func (c *cluster) testTiering(t *testing.T) {
	brokertest.CreateTopic(t, c.source.Addrs(), topic, 1, map[string]string{
		"remote.storage.enable": "true", "local.retention.bytes": "1", "segment.bytes": "1048576",
	})
	client := brokertest.Client(t, c.source.Addrs(), kgo.DefaultProduceTopic(topic))
	for first := int64(0); first < records; first += 20 {
		var batch []*kgo.Record
		for offset := first; offset < first+20; offset++ {
			batch = append(batch, kgo.SliceRecord(value(offset)))
		}
		if err := client.ProduceSync(t.Context(), batch...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	wait.For(t, "half of the records to be only in S3", func() bool {
		offsets, err := kadm.NewClient(client).ListLocalLogStartOffsets(t.Context(), topic)
		return err == nil && offsets[topic][0].Offset >= records/2
	})
	if len(objectstest.Wrap(c.server.Open(t, "tiered")).Keys(t, "")) == 0 {
		t.Error("the bucket is empty")
	}
	expectAllRecords(t, c.source)
}

func expectAllRecords(t *testing.T, brokers *proctest.Cluster) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	client := brokertest.Client(t, brokers.Addrs(), kgo.ConsumeTopics(topic))
	for next := int64(0); next < records; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("at offset %d: %v", next, err)
		}
		for _, r := range fetches.Records() {
			if r.Offset != next || !bytes.Equal(r.Value, value(next)) {
				t.Fatalf("expected offset %d, and got %d or another value", next, r.Offset)
			}
			next++
		}
	}
}

// run runs a command on the store of backups.
func (c *cluster) run(t *testing.T, server *s3test.Server, command string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	args := append(strings.Fields(command), server.Flags("backups")...)
	out, err := exec.CommandContext(ctx, c.source.Binary(), args...).CombinedOutput()
	c.printed.Write(out)
	return string(out), err
}

func (c *cluster) testBackupAndRestore(t *testing.T) {
	create := "backup create --brokers " + c.source.Addrs()[0]
	for _, command := range []string{create, create, "backup prune --keep-last 1", "backup verify", "restore latest --brokers " + c.target.Addrs()[0]} {
		if out, err := c.run(t, c.server, command); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
	expectAllRecords(t, c.target)
}

func (c *cluster) testNoSecretIsPrinted(t *testing.T) {
	if out, err := c.run(t, withWrongSecret(t, c.server), "backup create --brokers "+c.source.Addrs()[0]); err == nil || !strings.Contains(out, "SignatureDoesNotMatch") {
		t.Errorf("a backup with a wrong secret: %v\n%s", err, out)
	}
	texts := []string{c.printed.String(), c.target.Output(1)}
	for _, id := range c.source.IDs() {
		texts = append(texts, c.source.Output(id))
	}
	for i, text := range texts {
		// The secret ends in characters that a URL would escape.
		if text == "" || strings.Contains(text, c.server.AccessKey) || strings.Contains(text, strings.TrimRight(c.server.SecretKey, "/+")) {
			t.Errorf("output %d is empty, or has a key:\n%s", i, text)
		}
	}
}

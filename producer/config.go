package producer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

// Acks says how far a record must get before its send succeeds.
type Acks int

const (
	// AckAll waits until a majority of replicas has synced the record. It is
	// idempotent: the producer's own retries are stored once.
	AckAll Acks = iota
	// Ack1 waits until the leader has appended the record. The record is lost
	// if that leader fails first, and a retry may store it twice.
	Ack1
	// Ack0 waits until the record is written to the connection. Nothing
	// reports its loss, and its offset is not known.
	Ack0
)

// Compression is the codec of a producer's batches.
type Compression int

// The codecs. Any consumer reads any of them.
const (
	NoCompression Compression = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// Config sets up a Producer. Its zero value is safe, and reaches a cluster
// started by "raftwood dev".
type Config struct {
	// Brokers lists host:port of one or more brokers; the rest are found
	// through them. Default: 127.0.0.1:9092.
	Brokers []string

	// Credentials give the login and TLS. Default: those of the environment, as
	// credentials.Load reads them.
	Credentials *credentials.Credentials

	// ClientID names this program to the brokers. Default: "raftwood".
	ClientID string

	// Logger hears of connections, retries and changes of leader. Default: silence.
	Logger *slog.Logger

	// KafkaOptions go to the franz-go client underneath, for what no field covers, such as
	// hooks. Those for acks, batches, compression and partitioning have no effect.
	KafkaOptions []kgo.Opt

	// Topic takes the messages that name none.
	Topic string

	// Acks trades safety for latency. Default: AckAll.
	Acks Acks

	// Compression trades CPU for network and disk. Default: none.
	Compression Compression

	// Linger holds a batch back for more messages to join it, adding up to that
	// much latency. Default: 0, with which batches still form under load.
	Linger time.Duration

	// Timeout is how long a message is retried before its send fails.
	// Default: 30 s.
	Timeout time.Duration

	// MaxBatchBytes limits a batch before compression, and so a message. Keep
	// it at or below the topic's max.message.bytes. Default: 1 MiB; from 512
	// bytes to 64 MiB.
	MaxBatchBytes int

	// BufferBytes limits the memory of messages that await their result; sends
	// block while it is full. Default: 32 MiB or twice MaxBatchBytes, whichever
	// is more.
	BufferBytes int

	// NoAutoCreate makes a send to a missing topic fail instead of creating it.
	NoAutoCreate bool

	// Observer is told of each send. Package telemetry has one for OpenTelemetry. Default: none.
	Observer Observer

	transactional bool
}

const minBatchBytes = 512

// produceByID is the first version of Produce that names topics by id.
const produceByID = 13

var (
	wireAcks = map[Acks]int16{AckAll: -1, Ack1: 1, Ack0: 0}
	codecs   = map[Compression]kgo.CompressionCodec{
		NoCompression: kgo.NoCompression(),
		Gzip:          kgo.GzipCompression(),
		Snappy:        kgo.SnappyCompression(),
		LZ4:           kgo.Lz4Compression(),
		Zstd:          kgo.ZstdCompression(),
	}
)

func (c Config) withDefaults() Config {
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.MaxBatchBytes = cmp.Or(c.MaxBatchBytes, 1<<20)
	c.BufferBytes = cmp.Or(c.BufferBytes, max(32<<20, 2*c.MaxBatchBytes))
	return c
}

func (c Config) validate() error {
	_, knownAcks := wireAcks[c.Acks]
	_, knownCodec := codecs[c.Compression]
	switch {
	case !knownAcks:
		return fmt.Errorf("Config.Acks is %d: use AckAll, Ack1 or Ack0", c.Acks)
	case !knownCodec:
		return fmt.Errorf("Config.Compression is %d, which is no codec", c.Compression)
	case c.Timeout < 0:
		return errors.New("Config.Timeout is negative")
	case c.Linger < 0 || c.Linger >= c.Timeout:
		return errors.New("Config.Linger must be at least 0 and below Config.Timeout")
	case c.MaxBatchBytes < minBatchBytes || c.MaxBatchBytes > client.MaxBatchBytes:
		return fmt.Errorf("Config.MaxBatchBytes is %d: it must be from %d to %d", c.MaxBatchBytes, minBatchBytes, client.MaxBatchBytes)
	case c.BufferBytes < c.MaxBatchBytes:
		return fmt.Errorf("Config.BufferBytes is %d, less than one batch of %d", c.BufferBytes, c.MaxBatchBytes)
	case c.Topic != "":
		return topicname.Check(c.Topic)
	}
	return nil
}

// options leaves out kgo.RecordDeliveryTimeout, which counts from a record's
// timestamp and so would fail old records at once. Windows keep the timeout.
func (c Config) options(w *attemptTracker) (_ []kgo.Opt, err error) {
	opts := client.ProduceOptions(wireAcks[c.Acks])
	if c.transactional {
		opts = nil // kgo's defaults: a batch in doubt is retried, never given up
	}
	if w.compressor, err = kgo.DefaultCompressor(codecs[c.Compression]); err != nil {
		return nil, err
	}
	versions := client.OwnVersions()
	if c.Acks == Ack0 {
		// Nothing would tell that writes to a deleted topic's id are being dropped.
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), produceByID-1)
	}
	opts = append(opts,
		kgo.MaxVersions(versions),
		kgo.WithCompressor(w),
		kgo.WithHooks(w),
		kgo.RecordPartitioner(partitioner{resends: !c.transactional}),
		kgo.ProducerLinger(c.Linger),
		kgo.ProducerBatchMaxBytes(int32(c.MaxBatchBytes)),
		// The producer's own buffer limit always binds first.
		kgo.MaxBufferedRecords(2*(c.BufferBytes/messageOverhead+1)),
	)
	// A new topic takes a moment to reach every broker. The tries are one
	// metadata refresh apart.
	if c.Acks == Ack0 && !c.NoAutoCreate {
		// No answer would tell a route that the topic is missing.
		return append(opts, kgo.UnknownTopicRetries(100), kgo.AllowAutoTopicCreation()), nil
	}
	return append(opts, kgo.UnknownTopicRetries(20)), nil
}

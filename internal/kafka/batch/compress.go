package batch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compression is a codec and its level. Levels have Kafka's numbers, and 0 is the codec's default.
type Compression struct {
	Codec Codec
	Level int
}

// compress appends src to dst. It stops with errNoRoom once the result would pass limit bytes.
func (c Compression) compress(dst, src []byte, limit int) ([]byte, error) {
	out := &sink{bytes: dst, limit: limit}
	err := codecs[c.Codec].encode(out, src, c.Level)
	dst, out.bytes = out.bytes, nil // a pooled encoder still points to the sink
	return dst, err
}

// encoderBytes bounds the memory of an encoder's own state.
func (c Compression) encoderBytes() int {
	switch {
	case c.Codec == None:
		return 0
	case c.Codec == Zstd && zstdLevel(c.Level) == zstd.SpeedBestCompression:
		return 48 << 20
	}
	return 8 << 20
}

// sink collects an encoder's output, and never allocates more than limit bytes for it.
type sink struct {
	bytes []byte
	limit int
}

func (s *sink) Write(p []byte) (int, error) {
	size := len(s.bytes) + len(p)
	if size > s.limit {
		return 0, errNoRoom
	}
	if size > cap(s.bytes) {
		s.bytes = append(make([]byte, 0, min(max(size, 2*cap(s.bytes)), s.limit)), s.bytes...)
	}
	s.bytes = append(s.bytes, p...)
	return len(p), nil
}

// The encoders that are costly to make, by level. None starts goroutines.
var (
	gzipWriters [gzip.BestCompression + 1]sync.Pool
	zstdWriters [zstd.SpeedBestCompression + 1]sync.Pool
)

func encodeNone(out io.Writer, src []byte, _ int) error {
	_, err := out.Write(src)
	return err
}

func encodeGzip(out io.Writer, src []byte, level int) (err error) {
	if level <= 0 {
		level = 6 // zlib's default, and so Kafka's
	}
	w, ok := gzipWriters[level].Get().(*gzip.Writer)
	if !ok {
		if w, err = gzip.NewWriterLevel(nil, level); err != nil {
			return err
		}
	}
	defer gzipWriters[level].Put(w)
	w.Reset(out)
	return writeAndClose(w, src)
}

// encodeSnappy writes xerial's framing, as Kafka's brokers do.
func encodeSnappy(out io.Writer, src []byte, _ int) error {
	const blockBytes = 32 << 10
	if _, err := io.WriteString(out, xerialMark+"\x00\x00\x00\x01\x00\x00\x00\x01"); err != nil {
		return err
	}
	framed := make([]byte, 4+snappy.MaxEncodedLen(min(len(src), blockBytes)))
	for chunk := range slices.Chunk(src, blockBytes) {
		size := len(snappy.Encode(framed[4:], chunk))
		binary.BigEndian.PutUint32(framed, uint32(size))
		if _, err := out.Write(framed[:4+size]); err != nil {
			return err
		}
	}
	return nil
}

func encodeLZ4(out io.Writer, src []byte, level int) error {
	// As in Kafka, the default level is the fast compressor, and every other one searches harder.
	// The library's deeper searches are left out, since a producer could make them take minutes.
	effort := lz4.Fast
	if level > 9 {
		effort = lz4.Level2
	} else if level > 0 && level < 9 {
		effort = lz4.Level1
	}
	w := lz4.NewWriter(out)
	// Consumers allocate a block per batch, so use the smallest.
	if err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.CompressionLevelOption(effort)); err != nil {
		return err
	}
	return writeAndClose(w, src)
}

// zstdLevel returns the nearest of the library's four levels.
func zstdLevel(level int) zstd.EncoderLevel { return zstd.EncoderLevelFromZstd(cmp.Or(level, 3)) }

func encodeZstd(out io.Writer, src []byte, level int) (err error) {
	effort := zstdLevel(level)
	w, ok := zstdWriters[effort].Get().(*zstd.Encoder)
	if !ok {
		if w, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(effort), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)); err != nil {
			return err
		}
	}
	defer zstdWriters[effort].Put(w)
	w.ResetContentSize(out, int64(len(src))) // librdkafka sizes its buffer by it
	return writeAndClose(w, src)
}

func writeAndClose(w io.WriteCloser, src []byte) error {
	_, err := w.Write(src)
	return errors.Join(err, w.Close())
}

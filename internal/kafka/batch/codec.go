package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a batch's compression.
type Codec uint8

// The codecs, by their number in a batch's attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecs = [...]struct {
	name string
	// maxRatio is the most output that the format can describe per input byte.
	maxRatio int
	// decode fills dst from its start, and gives errNoRoom rather than outgrow it.
	decode func(dst, src []byte) ([]byte, error)
	encode func(out io.Writer, src []byte, level int) error
}{
	None:   {name: "none", encode: encodeNone},
	Gzip:   {"gzip", 1032, decodeGzip, encodeGzip},
	Snappy: {"snappy", 22, decodeSnappy, encodeSnappy},
	LZ4:    {"lz4", 255, decodeLZ4, encodeLZ4},
	Zstd:   {"zstd", zstdBlockBytes / 4, decodeZstd, encodeZstd},
}

var errNoRoom = errors.New("the output outgrows its buffer")

func (c Codec) String() string {
	if int(c) < len(codecs) {
		return codecs[c].name
	}
	return fmt.Sprintf("codec %d", uint8(c))
}

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	// Its members start no goroutines, so they need no Close.
	zstdReaders sync.Pool
)

func decodeGzip(dst, src []byte) ([]byte, error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(src)); err != nil {
		return nil, err
	}
	return readInto(dst, r)
}

func decodeLZ4(dst, src []byte) ([]byte, error) {
	r := lz4Readers.Get().(*lz4.Reader)
	defer lz4Readers.Put(r)
	r.Reset(bytes.NewReader(src))
	return readInto(dst, r)
}

// readInto differs from io.ReadFull in telling a stream that ends from one that
// is cut short.
func readInto(dst []byte, r io.Reader) ([]byte, error) {
	for filled := 0; filled < len(dst); {
		n, err := r.Read(dst[filled:])
		filled += n
		if err == io.EOF {
			return dst[:filled], nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errNoRoom
}

// Java's producer frames snappy as the xerial library does: this mark, two
// version numbers, then blocks that each follow their length. Others send one
// bare block.
const (
	xerialMark        = "\x82SNAPPY\x00"
	xerialHeaderBytes = len(xerialMark) + 8
)

func decodeSnappy(dst, src []byte) ([]byte, error) {
	if len(src) < xerialHeaderBytes || string(src[:len(xerialMark)]) != xerialMark {
		return decodeSnappyBlock(dst, src)
	}
	filled := 0
	for src = src[xerialHeaderBytes:]; len(src) > 0; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		block, err := decodeSnappyBlock(dst[filled:], src[4:end])
		if err != nil {
			return nil, err
		}
		filled += len(block)
		src = src[end:]
	}
	return dst[:filled], nil
}

func decodeSnappyBlock(dst, src []byte) ([]byte, error) {
	size, err := snappy.DecodedLen(src)
	if err != nil {
		return nil, err
	}
	if size > len(dst) {
		return nil, errNoRoom
	}
	// The lenient decoder also takes extensions that consumers cannot read.
	return snappy.DecodeStrict(dst, src)
}

const zstdBlockBytes = 128 << 10

// decodeZstd decodes in one step with dst as the window, so a frame's window
// and size fields allocate nothing.
func decodeZstd(dst, src []byte) (out []byte, err error) {
	r, ok := zstdReaders.Get().(*zstd.Decoder)
	if !ok {
		if r, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return nil, err
		}
	}
	defer zstdReaders.Put(r)
	out, err = r.DecodeAll(src, dst[:0])
	// Running out of room inside a block is reported as a corrupt block.
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || err != nil && len(out)+zstdBlockBytes > len(dst) {
		return nil, errNoRoom
	}
	return out, err
}

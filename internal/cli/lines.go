package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	errTooLong = errors.New("too long")
	errOnlyCR  = errors.New(`the input's lines end with CR alone; convert them with tr '\r' '\n'`)
)

// openText drops a byte-order mark, and converts UTF-16 that has one. It waits for the
// first bytes, and returns all that came with them as start, which is valid until the next read.
func openText(r io.Reader) (in *bufio.Reader, start []byte, err error) {
	in = bufio.NewReaderSize(r, 64<<10)
	first, err := in.Peek(1)
	// The decoder waits for three bytes, which would hold back a short first line.
	if err == nil && first[0] >= 0xEF {
		in = bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), in.Size())
		_, err = in.Peek(1)
	}
	if err == io.EOF { // which a terminal would not repeat
		return bufio.NewReader(bytes.NewReader(nil)), nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	start, err = in.Peek(in.Buffered())
	return in, start, err
}

// binaryError is a byte that text does not have.
type binaryError byte

func (e binaryError) Error() string {
	return fmt.Sprintf("the input is not text, since it has the byte 0x%02x", byte(e))
}

// checkText fails at the first byte that text does not have, and returns the number of
// line ends before it. It allows any 8-bit encoding, the controls of terminal output, and those
// that separate fields: 0x01 to 0x03 in FIX and Hive, and 0x1c to 0x1f.
func checkText(text []byte) (int64, error) {
	for i, b := range text {
		if b <= 0x19 && (b == 0 || b >= 0x04 && b <= 0x06 || b >= 0x10) {
			return int64(bytes.Count(text[:i], []byte("\n"))), binaryError(b)
		}
	}
	return 0, nil
}

// eachLine calls fn for each line of r, numbered from 1 and without its LF or
// CRLF. The line is never nil, and valid only during the call. It stops at the first error,
// and returns the number of the line that met it. Unlike bufio.Scanner, it never
// passes on a line that a read error cut short.
//
// Unless binary is set, a line that is not text is an error. All that the first read brings is
// checked before the first call, since the first lines of a PNG or a PDF look like text.
func eachLine(r io.Reader, limit int, binary bool, fn func(number int64, line []byte) error) (int64, error) {
	in, start, err := openText(r)
	if err != nil {
		return 1, err
	}
	if before, err := checkText(start); err != nil && !binary {
		return before + 1, err
	}
	var line []byte
	for number := int64(1); ; number++ {
		line = line[:0]
		err := bufio.ErrBufferFull
		for err == bufio.ErrBufferFull && len(line) <= limit+len("\r") {
			var part []byte
			part, err = in.ReadSlice('\n')
			line = append(line, part...)
		}
		text := bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		if _, err := checkText(text); err != nil && !binary {
			return number, err
		}
		switch {
		case number == 1 && (err == io.EOF || err == bufio.ErrBufferFull) && bytes.ContainsRune(text, '\r'):
			return number, errOnlyCR // or all of them would become one
		case len(text) > limit:
			return number, errTooLong
		case err != nil && err != io.EOF:
			return number, err
		case len(line) > 0:
			if err := fn(number, text); err != nil {
				return number, err
			}
		}
		if err == io.EOF {
			return number, nil
		}
	}
}

// rationedReader bounds what a streaming decoder holds. It fails with errTooLong once it has
// given ration bytes since the last renew.
type rationedReader struct {
	io.Reader
	ration, used int
}

func (r *rationedReader) renew() { r.used = 0 }

func (r *rationedReader) Read(p []byte) (int, error) {
	if r.used >= r.ration {
		return 0, errTooLong
	}
	n, err := r.Reader.Read(p[:min(len(p), r.ration-r.used)])
	r.used += n
	return n, err
}

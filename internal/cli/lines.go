package cli

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	errLineTooLong = errors.New("line too long")
	errOnlyCR      = errors.New(`the input's lines end with CR alone; convert them with tr '\r' '\n'`)
)

// eachLine calls fn for each line of r, numbered from 1 and without its LF or
// CRLF. The line is never nil, and valid only during the call. It stops at the first error,
// and returns the number of the line that met it. Unlike bufio.Scanner, it never
// passes on a line that a read error cut short.
func eachLine(r io.Reader, limit int, fn func(number int64, line []byte) error) (int64, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	// The decoder waits for three bytes, which would hold back a short first line.
	if first, err := in.Peek(1); err == io.EOF {
		return 0, nil
	} else if err != nil {
		return 1, err
	} else if first[0] >= 0xEF {
		in = bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), in.Size())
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
		switch {
		case number == 1 && (err == io.EOF || err == bufio.ErrBufferFull) && bytes.ContainsRune(text, '\r'):
			return number, errOnlyCR // or all of them would become one
		case len(text) > limit:
			return number, errLineTooLong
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

package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// maxTitleRows is how many rows that are not blank may stand above the header.
const maxTitleRows = 10

var (
	usualSeparators = []rune{',', ';', '\t', '|'}
	excelsNote      = regexp.MustCompile(`^sep=([,;\t|])\r?\n`)
)

// csvLayout says how a file's cells are separated, and where its header is.
type csvLayout struct {
	separator rune
	titles    int  // the rows above the header that are not blank
	seen      bool // a header was found, so the layout is not merely assumed
}

// awaitLayout extends the start of the input until its whole lines show the layout, or it fills
// text's buffer. A pipe's first read may bring any part of a file, such as only a blank line.
func (f csvFormat) awaitLayout(text *bufio.Reader, start []byte) ([]byte, error) {
	for judged := 0; ; {
		if whole := bytes.LastIndexByte(start, '\n') + 1; whole > judged {
			if judged = whole; f.showsLayout(start[:whole]) {
				return start, nil
			}
		}
		more, err := text.Peek(len(start) + 1)
		if err == io.EOF || err == bufio.ErrBufferFull {
			return more, nil
		} else if err != nil {
			return nil, err
		}
		start, _ = text.Peek(text.Buffered())
	}
}

func (f csvFormat) showsLayout(lines []byte) bool {
	layout, err := f.layout(lines)
	return err != nil || layout.seen || len(firstRows(lines, layout.separator)) > maxTitleRows
}

// layout judges by the start of the input. Where that shows no header it assumes the plainest
// layout, so that reading the header names the fault.
func (f csvFormat) layout(start []byte) (csvLayout, error) {
	given, notes := rune(f.separator), 0
	if note := excelsNote.FindSubmatch(start); note != nil {
		given, notes, start = cmp.Or(given, rune(note[1][0])), 1, start[len(note[0]):]
	}
	separators := usualSeparators
	if given != 0 {
		separators = []rune{given}
	}
	var fitting []csvLayout
	for _, separator := range separators {
		if titles, ok := f.findHeader(firstRows(start, separator)); ok {
			fitting = append(fitting, csvLayout{separator, notes + titles, true})
		}
	}
	switch {
	case len(fitting) > 1 && fitting[0].separator != ',':
		return csvLayout{}, fmt.Errorf("the header has both %q and %q; give one as --separator", fitting[0].separator, fitting[1].separator)
	case len(fitting) > 0:
		return fitting[0], nil
	}
	if rows := firstRows(start, ','); given == 0 && f.keyColumn == "" && len(rows) > 1 && strings.ContainsAny(rows[1][0], ";\t|") {
		return csvLayout{}, fmt.Errorf("%.100q is either a title or the only column; give --key-column, or --separator , if it is the column", rows[0][0])
	}
	return csvLayout{cmp.Or(given, ','), notes, false}, nil
}

// findHeader returns the place of a header of several columns. Only the key's column tells a header
// from a title, and a title must be narrower, so that no row of data is taken for one.
func (f csvFormat) findHeader(rows [][]string) (int, bool) {
	if f.keyColumn == "" {
		return 0, len(rows) > 0 && len(rows[0]) > 1
	}
	widest := 1
	for i, cells := range rows {
		filled := slices.DeleteFunc(cells, isBlank)
		if slices.ContainsFunc(filled, func(cell string) bool { return strings.EqualFold(strings.TrimSpace(cell), f.keyColumn) }) {
			return i, len(filled) > widest
		}
		widest = max(widest, len(filled))
	}
	return 0, false
}

// firstRows returns those that are not blank, up to the first that cannot be read.
func firstRows(start []byte, separator rune) (rows [][]string) {
	reader := csv.NewReader(bytes.NewReader(start))
	reader.Comma, reader.FieldsPerRecord = separator, -1
	for len(rows) <= maxTitleRows {
		cells, err := reader.Read()
		if err != nil {
			break
		}
		if !isBlankRow(cells) {
			rows = append(rows, cells)
		}
	}
	return rows
}

// crAsLF reads a file whose lines end with CR alone, as some spreadsheets on a Mac save it.
type crAsLF struct{ io.Reader }

func (r crAsLF) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	return n, err
}

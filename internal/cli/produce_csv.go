package cli

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// cellSeparator is a flag's value that stands between the cells of a row.
type cellSeparator rune

func (s *cellSeparator) Type() string { return "CHAR" }

func (s *cellSeparator) String() string {
	if *s == 0 {
		return ""
	}
	return strings.ReplaceAll(string(*s), "\t", `\t`)
}

func (s *cellSeparator) Set(text string) error {
	chars := []rune(strings.ReplaceAll(text, `\t`, "\t"))
	if len(chars) != 1 || strings.ContainsRune("\"\r\n\ufffd", chars[0]) {
		return errors.New(`expected one character, such as ';' or '\t', that is no quote or line end`)
	}
	*s = cellSeparator(chars[0])
	return nil
}

// csvFormat makes a JSON object of each row. Every cell becomes a string, since a guess at
// its type would change values such as 007 and 1.10.
type csvFormat struct {
	keyColumn string
	separator cellSeparator // 0 if the user gave none
}

func (csvFormat) unit() string { return "line" }

func (f csvFormat) read(in io.Reader, to destination, send sendFunc) (int64, error) {
	rows, err := f.open(in, to.limit)
	if err != nil {
		return 1, err
	}
	var header *csvHeader
	var value []byte
	for {
		cells, line, err := rows.next()
		switch {
		case err == io.EOF && header == nil:
			return line, errors.New("the input is empty, without even a header row")
		case err == io.EOF:
			return line, nil
		case err != nil:
			return line, err
		case header == nil:
			if header, err = f.header(cells, line); err != nil {
				return line, err
			}
			// A header such as "id, name" shows that the space belongs to the separator. With
			// tabs, the reader would trim empty cells away.
			rows.reader.TrimLeadingSpace = len(cells) > 1 && !unicode.IsSpace(rows.reader.Comma) &&
				!slices.ContainsFunc(cells[1:], func(cell string) bool { return !strings.HasPrefix(cell, " ") })
			continue
		}
		if value, err = header.appendObject(value[:0], cells); err != nil {
			return line, err
		}
		m := to.template
		m.Value = value
		if header.key >= 0 {
			// All such rows would share a key, and compaction would keep only one of them.
			if m.Key = []byte(cells[header.key]); isBlank(cells[header.key]) {
				return line, fmt.Errorf("its key, in the column %.100q, is empty", header.names[header.key])
			}
		}
		if err := send(line, m); err != nil {
			return line, err
		}
	}
}

func isBlank(cell string) bool { return strings.TrimSpace(cell) == "" }

func isBlankRow(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return !isBlank(cell) })
}

// csvRows reads the rows that are not blank.
type csvRows struct {
	reader   *csv.Reader
	rationed *rationedReader
	line     int64 // the last on which a cell began
}

func (f csvFormat) open(in io.Reader, limit int) (*csvRows, error) {
	text, start, err := openText(in)
	if err == nil {
		start, err = f.awaitLayout(text, start)
	}
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(start, 0) >= 0 {
		return nil, errors.New("the input is not text; save a spreadsheet as CSV in UTF-8")
	}
	rows := &csvRows{rationed: &rationedReader{Reader: text, ration: limit}}
	if !bytes.ContainsRune(start, '\n') && bytes.ContainsRune(bytes.TrimSuffix(start, []byte("\r")), '\r') {
		rows.rationed.Reader, start = crAsLF{text}, bytes.ReplaceAll(start, []byte("\r"), []byte("\n"))
	}
	layout, err := f.layout(start)
	if err != nil {
		return nil, err
	}
	rows.reader = csv.NewReader(rows.rationed)
	rows.reader.Comma, rows.reader.FieldsPerRecord, rows.reader.ReuseRecord = layout.separator, -1, true
	for range layout.titles {
		if _, _, err := rows.next(); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// next returns a row, which is valid until the next call, and the line on which it begins.
func (r *csvRows) next() ([]string, int64, error) {
	for {
		r.rationed.renew()
		cells, err := r.reader.Read()
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, int64(syntax.StartLine), fmt.Errorf("%w at line %d, column %d; mend the quotes, or give --separator if the cells are not separated by %q",
				syntax.Err, syntax.Line, syntax.Column, r.reader.Comma)
		} else if err != nil {
			return nil, r.line + 1, err
		}
		line, _ := r.reader.FieldPos(0)
		last, _ := r.reader.FieldPos(len(cells) - 1)
		r.line = int64(last + strings.Count(cells[len(cells)-1], "\n"))
		if i := slices.IndexFunc(cells, func(cell string) bool { return !utf8.ValidString(cell) }); i >= 0 {
			return nil, int64(line), fmt.Errorf("%.100q is not UTF-8; save the file as UTF-8, or convert it, as with 'iconv -f windows-1252 -t utf-8'", cells[i])
		}
		if !isBlankRow(cells) {
			return cells, int64(line), nil
		}
	}
}

// csvHeader is the row that names the columns.
type csvHeader struct {
	names []string // empty for a column that must stay blank, as spreadsheets leave at the sides
	key   int      // the key's column, or -1
	line  int64
}

const firstRowAdvice = "the first row must name the columns, unless --key-column tells the header from a title above it"

func (f csvFormat) header(cells []string, line int64) (*csvHeader, error) {
	h := &csvHeader{key: -1, line: line}
	seen := map[string]bool{}
	for _, cell := range cells {
		name := strings.TrimSpace(cell)
		if name != "" && seen[name] {
			return nil, fmt.Errorf("two columns are named %.100q; %s", name, firstRowAdvice)
		}
		h.names, seen[name] = append(h.names, name), true
	}
	for len(h.names) > 0 && h.names[len(h.names)-1] == "" {
		h.names = h.names[:len(h.names)-1]
	}
	if f.keyColumn == "" {
		return h, nil
	}
	if h.key = slices.Index(h.names, f.keyColumn); h.key < 0 {
		h.key = slices.IndexFunc(h.names, func(name string) bool { return strings.EqualFold(name, f.keyColumn) })
	}
	if h.key < 0 {
		return nil, fmt.Errorf("--key-column %.100q is not among %.40q; check the name and --separator, and remove any title above the header", f.keyColumn, h.names[:min(len(h.names), 20)])
	}
	return h, nil
}

// appendObject adds a row to dst as JSON, with its members in the order of the columns.
func (h *csvHeader) appendObject(dst []byte, cells []string) ([]byte, error) {
	if len(cells) < len(h.names) {
		return nil, fmt.Errorf("it has %s, and the header on line %d has %d", plural(len(cells), "cell"), h.line, len(h.names))
	}
	if slices.EqualFunc(cells[:len(h.names)], h.names, func(cell, name string) bool { return strings.Trim(cell, " \t\ufeff") == name }) {
		return nil, errors.New("it repeats the header, as where files were joined; send each file by itself")
	}
	before := byte('{')
	for i, cell := range cells {
		if i < len(h.names) && h.names[i] != "" {
			// Quoting fails only for what is not UTF-8.
			dst, _ = jsontext.AppendQuote(append(dst, before), h.names[i])
			dst, _ = jsontext.AppendQuote(append(dst, ':'), cell)
			before = ','
		} else if !isBlank(cell) {
			return nil, fmt.Errorf("its cell %d, %.40q, has no name in the header on line %d; quote a cell that holds the separator, and note that %s",
				i+1, cell, h.line, firstRowAdvice)
		}
	}
	return append(dst, '}'), nil
}

package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"
)

// inputFlags choose and set up the format of produce's input.
type inputFlags struct {
	flags     *pflag.FlagSet
	json, csv bool
	path      string
	lines     lineFormat
	envelopes jsonFormat
	rows      csvFormat
}

func newInputFlags(flags *pflag.FlagSet) *inputFlags {
	f := &inputFlags{flags: flags}
	flags.VarP(&f.lines.separator, "key-separator", "K", `take each line's key from before the first SEP; \t is a tab`)
	flags.BoolVar(&f.lines.keepEmpty, "keep-empty", false, "write empty lines too")
	flags.BoolVar(&f.lines.tombstones, "tombstones", false, "write an empty value as null, which deletes its key from a compacted topic")
	flags.BoolVar(&f.lines.binary, "binary-lines", false, "split the input into lines even if it is not text")
	flags.BoolVar(&f.json, "json", false, "read records as 'consume --json' prints them, with their keys, headers and times")
	flags.BoolVar(&f.envelopes.keepPartitions, "keep-partitions", false, "with --json, write each record to the partition that it names")
	flags.BoolVar(&f.csv, "csv", false, "read CSV with a header row, and write each row as a JSON object")
	flags.StringVar(&f.rows.keyColumn, "key-column", "", "with --csv, take each key from the column `NAME`")
	flags.Var(&f.rows.separator, "separator", `with --csv, the character between cells; \t is a tab (default: the header's)`)
	flags.StringVar(&f.path, "file", "", "write the exact bytes of `FILE` as one record; - is standard input")
	return f
}

// exclusiveFlags has groups of flags, of each of which at most one may be given.
var exclusiveFlags = [][]string{
	{"json", "csv", "file", "key-separator"},
	{"json", "csv", "file", "keep-empty"},
	{"json", "csv", "file", "binary-lines"},
	{"json", "csv", "tombstones"},
	{"key", "key-separator", "key-column", "json"},
	{"partition", "keep-partitions"},
}

func (f *inputFlags) format() (inputFormat, error) {
	if f.flags.Changed("file") && (f.json || f.csv) {
		return nil, errors.New("--file sends a file as one record; give JSON or CSV on standard input, as in '< FILE'")
	}
	for _, group := range exclusiveFlags {
		var given []string
		for _, flag := range group {
			if f.flags.Changed(flag) {
				given = append(given, flag)
			}
		}
		if len(given) > 1 {
			return nil, fmt.Errorf("give --%s or --%s, not both", given[0], given[1])
		}
	}
	switch {
	case f.envelopes.keepPartitions && !f.json:
		return nil, errors.New("--keep-partitions needs --json")
	case (f.flags.Changed("key-column") || f.flags.Changed("separator")) && !f.csv:
		return nil, errors.New("--key-column and --separator need --csv")
	case f.flags.Changed("key-column") && f.rows.keyColumn == "":
		return nil, errors.New("--key-column is empty")
	case f.flags.Changed("file") && f.path == "":
		return nil, errors.New("--file is empty")
	case f.json:
		return f.envelopes, nil
	case f.csv:
		return f.rows, nil
	case f.path != "":
		return fileFormat{tombstone: f.lines.tombstones}, nil
	}
	return f.lines, nil
}

// fileFormat makes one record of all the input.
type fileFormat struct{ tombstone bool }

func (fileFormat) unit() string { return "" }

func (f fileFormat) read(in io.Reader, to destination, send sendFunc) (_ int64, err error) {
	m := to.template
	if m.Value, err = io.ReadAll(&rationedReader{Reader: in, ration: to.limit + 1}); err != nil {
		return 1, err
	}
	if f.tombstone && len(m.Value) == 0 {
		m.Value = nil
	}
	return 1, send(1, m)
}

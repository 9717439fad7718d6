package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// oneLine makes an error's text safe to print. It may quote a broker or a user.
func oneLine(message string) string {
	return printable(strings.ReplaceAll(message, "\n", "; "))
}

func plural[N int | int64](n N, noun string) string {
	return english.Plural(int(n), noun, "")
}

// table collects aligned rows. A row without cells ends a block of columns.
type table struct{ w *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cellText(cell)
	}
	fmt.Fprintln(t.w, strings.Join(texts, "\t"))
}

// cellText shows whatever is absent as a dash.
func cellText(cell any) string {
	var s string
	switch v := cell.(type) {
	case *int64:
		if v != nil {
			s = fmt.Sprint(*v)
		}
	case *int32:
		if v != nil {
			s = fmt.Sprint(*v)
		}
	case []int32:
		s = strings.ReplaceAll(strings.Trim(fmt.Sprint(v), "[]"), " ", ",")
	default:
		s = fmt.Sprint(v)
	}
	if s == "" {
		return "-"
	}
	return printable(s)
}

// listing gives cmd the --json flag, and returns a function that prints a
// result: as JSON, or as the table that draw fills.
func listing(cmd *cobra.Command) func(result any, draw func(table)) error {
	show := partialListing(cmd)
	return func(result any, draw func(table)) error { return show(result, nil, draw) }
}

// partialListing is listing for a result that comes with an error, which it
// returns. It still prints a result that is only incomplete.
func partialListing(cmd *cobra.Command) func(result any, err error, draw func(table)) error {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return func(result any, err error, draw func(table)) error {
		if err != nil && !inspect.IsIncomplete(err) {
			return err
		}
		if *asJSON {
			if err != nil {
				result = inspect.Partial{Why: err.Error(), Report: result}
			}
			return errors.Join(err, writeJSON(cmd.OutOrStdout(), result, "  "))
		}
		if rows := reflect.ValueOf(result); err != nil && rows.Kind() == reflect.Slice && rows.Len() == 0 {
			return err // a table without rows would say that there are none
		}
		t := newTable(cmd.OutOrStdout())
		draw(t)
		return errors.Join(err, t.w.Flush())
	}
}

// writeJSON also escapes what JSON allows raw but a terminal would act on, such
// as C1 controls and changes of writing direction.
func writeJSON(w io.Writer, value any, indent string) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	rest := encoded.Bytes()
	for {
		i := bytes.IndexFunc(rest, func(r rune) bool { return r > '~' && !strconv.IsGraphic(r) })
		if i < 0 {
			_, err := w.Write(rest)
			return err
		}
		r, size := utf8.DecodeRune(rest[i:])
		part := rest[:i:i]
		for _, unit := range utf16.AppendRune(nil, r) {
			part = fmt.Appendf(part, `\u%04x`, unit)
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
		rest = rest[i+size:]
	}
}

type name = admin.Name

var (
	refusal   = inspect.Refusal
	printable = inspect.Printable
)

package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/raftwood/raftwood/producer"
)

// readCSV returns a line for each record, and then one for the error, if any.
func readCSV(f csvFormat, input string) string { return readCSVFrom(f, strings.NewReader(input)) }

func readCSVFrom(f csvFormat, input io.Reader) string {
	var got strings.Builder
	line, err := f.read(input, destination{limit: 100}, func(_ int64, m producer.Message) error {
		fmt.Fprintf(&got, "%s %s\n", m.Key, m.Value)
		return nil
	})
	if err != nil {
		fmt.Fprintf(&got, "line %d: %v", line, err)
	}
	return got.String()
}

func TestCSVAsUsersSaveIt(t *testing.T) {
	const want = `1 {"id":"1","name":"é"}` + "\n" + `2 {"id":"2","name":"b"}` + "\n"
	for name, input := range map[string]string{
		"clean":          "id,name\n1,é\n2,b\n",
		"Windows":        "\ufeffid,name\r\n1,é\r\n2,b",
		"UTF-16":         "\xff\xfe" + strings.Join(strings.Split("id,name\n1,", ""), "\x00") + "\x00\xe9\x00\n\x002\x00,\x00b\x00",
		"quoted":         "\ufeff\"id\",\"name\"\n\"1\",\"é\"\n\"2\",\"b\"\n",
		"empty rows":     "\n,\nid,name\n\n1,é\n , \n2,b\n,\n",
		"empty columns":  ",id,name,,\n,1,é,,\n,2,b\n",
		"padded header":  " id , name\n1,é\n2,b\n",
		"spaced cells":   "id, name\n1, é\n2, \"b\"\n",
		"semicolons":     "\"id\";\"name\"\n1;é\n2;b\n",
		"tabs":           "id\tname\n1\té\n2\tb\n",
		"Excel's note":   "sep=;\r\nid;name\r\n1;é\r\n2;b\r\n",
		"CR alone":       "id,name\r1,é\r2,b\r",
		"titles":         "Orders, by id;\nMarch;\n;\nid;name\n1;é\n2;b\n",
		"many rows' gap": "id,name\n1,é\n" + strings.Repeat(",\n", 200) + "2,b\n",
	} {
		if got := readCSV(csvFormat{keyColumn: "ID"}, input); got != want {
			t.Errorf("%s: got\n%s", name, got)
		}
		if got := readCSVFrom(csvFormat{keyColumn: "ID"}, iotest.OneByteReader(strings.NewReader(input))); got != want {
			t.Errorf("%s, a byte at a time: got\n%s", name, got)
		}
	}
}

func TestCSVFromAPipe(t *testing.T) {
	const want = ` {"id":"1","name":"a"}` + "\n"
	// The input fails where a pipe would wait, so the row must have been sent by then.
	in := io.MultiReader(strings.NewReader("\n"), strings.NewReader("id;name\n1;a\n"), iotest.ErrReader(io.ErrNoProgress))
	if got := readCSVFrom(csvFormat{}, in); !strings.HasPrefix(got, want) {
		t.Errorf("got\n%s\nwant %s", got, want)
	}
}

func TestCSVNamesWhatItCannotRead(t *testing.T) {
	for _, tc := range []struct{ key, input, want string }{
		{"", "id;name|note\n1;a|b\n", "line 1: the header has both ';' and '|'"},
		{"", "Orders\nid;name\n1;a\n", `line 1: "Orders" is either a title or the only column`},
		{"", "Orders\nid,name\n1,a\n", `line 2: its cell 2, "name", has no name in the header on line 1`},
		{"", "Orders,\nid,name\n1,a\n", `line 2: its cell 2, "name", has no name in the header on line 1`},
		{"id", "kind,name\nid,a\n1,b\n", `line 1: --key-column "id" is not among ["kind" "name"]`},
		{"", "\n", "line 1: the input is empty"},
		{"", "id,id\n1,2\n", `line 1: two columns are named "id"`},
		{"", "id,name\n\ufeffid,name\n", "line 2: it repeats the header"},
		{"id", "id,name\n,a\n", `line 2: its key, in the column "id", is empty`},
		{"", "id,name\n1,\xe9\n", `line 2: "\xe9" is not UTF-8`},
		{"", "PK\x03\x04\x14\x00", "line 1: the input is not text"},
		{"", "id,name\n1,\"a\n2,b\n", "line 2: extraneous or missing"},
		{"", "id,name\n1,\"a\n" + strings.Repeat("2,b\n", 100), "line 2: too long"},
	} {
		if got := readCSV(csvFormat{keyColumn: tc.key}, tc.input); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%.40q: got\n%s\nwant %s", tc.input, got, tc.want)
		}
	}
}

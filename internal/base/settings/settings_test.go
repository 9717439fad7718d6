package settings

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

var testKeys = []string{"data", "copy-rate", "password"}

func read(t *testing.T, text string) (pairs []string, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	entries, err := ReadFile(path, testKeys)
	for _, e := range entries {
		pairs = append(pairs, e.Key+"="+e.Value)
	}
	return pairs, err
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const plain = "# a broker\ndata = /srv/données 1\ncopy-rate = 50MB\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain":         plain,
		"CRLF":          strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":            strings.ReplaceAll(plain, "\n", "\r"),
		"BOM":           "\ufeff" + plain,
		"UTF-16":        wide,
		"no last break": strings.TrimSpace(plain),
		"spacing":       "\n \t\n\tdata\u00a0=/srv/données 1  \n\ncopy-rate\t=\t50MB\t\n",
		"key spelling":  "Data = /srv/données 1\nCOPY_RATE = 50MB",
		"quotes":        "data = \"/srv/données 1\" # here\ncopy-rate = '50MB'",
		"comments":      "data = /srv/données 1 # here\n  # copy-rate = 1\ncopy-rate = 50MB\t#fast",
	} {
		got, err := read(t, text)
		if want := []string{"data=/srv/données 1", "copy-rate=50MB"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
		}
	}
}

func TestValuesAreLiteral(t *testing.T) {
	for text, want := range map[string]string{
		``: ``, `""`: ``, `a#b=c`: `a#b=c`, `$HOME\n`: `$HOME\n`, `" a # b "`: ` a # b `, `'say "hi"'`: `say "hi"`, `it's`: `it's`,
	} {
		if got, err := read(t, "password = "+text); err != nil || !slices.Equal(got, []string{"password=" + want}) {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestBadFileIsNamedWithoutItsValues(t *testing.T) {
	for text, want := range map[string]string{
		"\npasword = hunter2":                    `a.conf line 2: unknown key "pasword"; did you mean "password"?`,
		"password = hunter2\r\n\r\nPASSWORD = b": `a.conf line 3: "password" is already set on line 1`,
		"hunter2":                                `a.conf line 1: expected "key = value"`,
		"password: hunter2==":                    `a.conf line 1: expected "key = value"`,
		"hunter2=":                               `a.conf line 1: expected "key = value"`,
		"password =\nHunter2==":                  `a.conf line 2: expected "key = value"`,
		"pasword=":                               `unknown key "pasword"`,
		`password = "hunter2`:                    "has no closing quote",
		`password = "hunter2"3"`:                 "goes on after its closing quote",
		"password = “hunter2”":                   "curly quote",
		"password = #hunter2":                    "starts with #",
		"password = hunter2\xe9":                 "line 1: this is not UTF-8",
		"p\x00=\x00hunter2":                      "line 1: this is not UTF-8",
		strings.Repeat("#", maxFileBytes+1):      "larger than 64 KiB",
	} {
		if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestFromEnv(t *testing.T) {
	got, err := FromEnv([]string{"HOME=/", "RAFTWOOD_COPY_RATE= a=b", "RAFTWOOD_DATA="}, BrokerPrefix, testKeys)
	want := []Entry{{"copy-rate", " a=b", "RAFTWOOD_COPY_RATE"}, {"data", "", "RAFTWOOD_DATA"}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	for pair, want := range map[string]string{
		"RAFTWOOD_COPYRATE=1": `unknown environment variable "RAFTWOOD_COPYRATE"; did you mean "RAFTWOOD_COPY_RATE"?`,
		"RAFTWOOD_data=1":     `unknown environment variable "RAFTWOOD_data"; did you mean "RAFTWOOD_DATA"?`,
		"RAFTWOOD_COLOUR=1":   `unknown environment variable "RAFTWOOD_COLOUR"`,
	} {
		if _, err := FromEnv([]string{pair}, BrokerPrefix, testKeys); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", pair, err, want)
		}
	}
}

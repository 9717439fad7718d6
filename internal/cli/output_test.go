package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client/inspect"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

func printed(t interface{ Fatal(...any) }, p recordPrinter, r consumer.Record) string {
	var out strings.Builder
	p.out = bufio.NewWriter(&out)
	if err := p.print(r); err != nil {
		t.Fatal(err)
	}
	if err := p.out.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestRecordsAreEscapedOnlyForTerminals(t *testing.T) {
	for value, want := range map[string]string{
		`{"naïve": "a\b 日本"}`: `{"naïve": "a\b 日本"}`,
		"\x1b]0;title\a":      `"\x1b]0;title\a"`,
		"two\nlines":          `"two\nlines"`,
		"\u009b2J\u202e":      `"\u009b2J\u202e"`,
		"\xff":                `"\xff"`,
	} {
		r := consumer.Record{Key: []byte(value), Value: []byte(value)}
		if got := printed(t, recordPrinter{separator: "\t", escape: true}, r); got != want+"\t"+want+"\n" {
			t.Errorf("%q on a terminal: %q", value, got)
		}
		if got := printed(t, recordPrinter{}, r); got != value+"\n" {
			t.Errorf("%q in a pipe: %q", value, got)
		}
	}
}

func TestJSONIsLosslessAndInert(t *testing.T) {
	contents := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }))
	rapid.Check(t, func(t *rapid.T) {
		want := append([]byte{}, contents.Draw(t, "contents")...)
		record := consumer.Record{Key: want, Value: want, Headers: []consumer.Header{{Key: string(want), Value: want}}}
		line := strings.TrimSuffix(printed(t, recordPrinter{json: true}, record), "\n")
		if strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsGraphic(r) }) {
			t.Fatalf("a terminal would act on %q", line)
		}
		type pair struct{ Key, Value json.RawMessage }
		var got struct {
			pair
			Headers []pair
		}
		if err := json.Unmarshal([]byte(line), &got); err != nil {
			t.Fatal(err)
		}
		for _, field := range []json.RawMessage{got.Key, got.Value, got.Headers[0].Key, got.Headers[0].Value} {
			var text string
			var binary inspect.Binary
			if json.Unmarshal(field, &binary) != nil && json.Unmarshal(field, &text) != nil || !bytes.Equal(append(binary.Base64, text...), want) {
				t.Fatalf("%q became %s", want, field)
			}
		}
	})
}

package cli

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/raftwood/raftwood/producer"
)

func TestEachLine(t *testing.T) {
	const limit = 128 << 10 // a whole number of buffers
	longest := strings.Repeat("x", limit)
	broken := errors.New("broken")
	for _, tc := range []struct {
		name   string
		input  io.Reader
		binary bool
		want   []string
		failAt int64
		err    error
	}{
		{name: "nothing", input: strings.NewReader("")},
		{name: "line ends", input: strings.NewReader("a\r\n\nb\rc\nd"), want: []string{"a", "", "b\rc", "d"}},
		{name: "CR alone", input: strings.NewReader("a\rb\r"), failAt: 1, err: errOnlyCR},
		{name: "CR alone, over the limit", input: strings.NewReader(strings.Repeat("a\r", limit)), failAt: 1, err: errOnlyCR},
		{name: "CR inside the only line", input: strings.NewReader("a\rb\n"), want: []string{"a\rb"}},
		{name: "UTF-8 mark", input: strings.NewReader("\xef\xbb\xbfa\xff\n\xef\xbb\xbfb"), want: []string{"a\xff", "\xef\xbb\xbfb"}},
		{name: "UTF-16 mark", input: strings.NewReader("\xff\xfe\xe9\x00\r\x00\n\x00b\x00"), want: []string{"é", "b"}},
		{name: "no mark", input: strings.NewReader("\xf0\xff\x00\n"), binary: true, want: []string{"\xf0\xff\x00"}},
		{name: "PNG", input: strings.NewReader("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"), failAt: 3, err: binaryError(0)},
		{name: "Protobuf", input: strings.NewReader("\n\x02hi\x10\x01"), failAt: 2, err: binaryError(0x10)},
		{name: "UTF-16 without a mark", input: strings.NewReader("a\x00\n\x00"), failAt: 1, err: binaryError(0)},
		{name: "binary later", input: io.MultiReader(strings.NewReader("a\n"), strings.NewReader("b\n\x00\nc")), want: []string{"a", "b"}, failAt: 3, err: binaryError(0)},
		{name: "controls of text", input: strings.NewReader("\x1b[1m\xe9\b\a\x0f\x01\x1f"), want: []string{"\x1b[1m\xe9\b\a\x0f\x01\x1f"}},
		{name: "only a mark", input: strings.NewReader("\xef\xbb\xbf")},
		{name: "at the limit", input: strings.NewReader(longest + "\r\nb"), want: []string{longest, "b"}},
		{name: "over the limit", input: strings.NewReader("a\n" + longest + "x\nb"), want: []string{"a"}, failAt: 2, err: errTooLong},
		{name: "endless line", input: endless{}, binary: true, failAt: 1, err: errTooLong},
		{name: "cut short", input: io.MultiReader(strings.NewReader("a\nhal"), iotest.ErrReader(broken)), want: []string{"a"}, failAt: 2, err: broken},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var got []string
			number, err := eachLine(tc.input, limit, tc.binary, func(_ int64, line []byte) error {
				got = append(got, string(line))
				return nil
			})
			if !slices.Equal(got, tc.want) || !errors.Is(err, tc.err) || err != nil && number != tc.failAt {
				t.Errorf("got %.20q, then %v at line %d; want %.20q, then %v at line %d", got, err, number, tc.want, tc.err, tc.failAt)
			}
		})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestTallyNamesTheFirstFailure(t *testing.T) {
	var results tally
	results.record(5, producer.ErrUnknown)
	results.record(1, nil)
	results.record(4, nil)
	results.record(3, producer.ErrNotWritten)
	results.record(2, nil)
	const want = "line 3: not written; wrote 3 records: all lines before it, and some after it, up to line 4; " +
		"1 record from that line on may or may not have been written"
	if _, err := results.outcome("line", true); err == nil || err.Error() != want {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

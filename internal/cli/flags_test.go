package cli

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

func TestParsePosition(t *testing.T) {
	now := time.Date(2026, 1, 31, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m":                       "2026-01-31T09:30:00.000Z",
		"-1h":                       "2026-01-31T10:00:00.000Z",
		"2026-01-30":                "2026-01-29T23:00:00.000Z",
		" 2026-01-30 08:15 ":        "2026-01-30T07:15:00.000Z",
		"2026-01-30t08:15:01.250z":  "2026-01-30T08:15:01.250Z",
		"2026-01-30T08:15:00-05:00": "2026-01-30T13:15:00.000Z",
	} {
		if p, err := inspect.ParsePosition(text, now); err != nil || p.Kind != inspect.AtTime || formatTime(p.Time) != want {
			t.Errorf("%q: got %+v, %v; want %s", text, p, err, want)
		}
	}
	if p, err := inspect.ParsePosition("0", now); err != nil || p.Kind != inspect.AtOffset {
		t.Errorf("0 is an offset, not %+v, %v", p, err)
	}
	for _, text := range []string{"", "-1", "01/02/2026", "99999999999999999999", "2026-02-30"} {
		if p, err := inspect.ParsePosition(text, now); err == nil {
			t.Errorf("%q was taken for %+v", text, p)
		}
	}
}

func TestParsePeers(t *testing.T) {
	got, err := parsePeers("0=a:1, 1 = [::1]:2,", 0)
	if want := (map[int32]string{0: "a:1", 1: "[::1]:2"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for list, cause := range map[string]string{
		"a:1,b:2":     `"a:1" is not ID=HOST:PORT`,
		"1=a":         "is not ID=HOST:PORT",
		"1=a:0":       "is not ID=HOST:PORT",
		"1=a:70000":   "is not ID=HOST:PORT",
		"1=a:1,1=b:1": "names broker 1 twice",
		"1=a:1,2=a:1": "brokers 1 and 2 the same address",
		"2=a:1,3=b:1": "does not list this broker",
	} {
		if _, err := parsePeers(list, 1); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", list, err, cause)
		}
	}
}

func TestParseRate(t *testing.T) {
	for text, want := range map[string]int64{"1000": 1000, "50mb": 50e6, "1.5 GiB/s": 3 << 29, "0": -1, "-5MB": -1, "1,5MB": -1, "10EB": -1} {
		if got, err := parseRate(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestInvocationUnderGoRun(t *testing.T) {
	for program, want := range map[string]string{
		"/tmp/go-build123/b001/exe/raftwood":       "go run ./cmd/raftwood",
		"/home/u/.cache/go-build/ab/cd-d/raftwood": "go run ./cmd/raftwood",
		"./raftwood": "./raftwood",
	} {
		if got := invocation(program); got != want {
			t.Errorf("%s: got %q, want %q", program, got, want)
		}
	}
}

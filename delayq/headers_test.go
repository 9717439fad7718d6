package delayq

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// withHeaders reads "name=value" lines. A name alone has a null value.
func withHeaders(lines string) (r batch.Record) {
	for line := range strings.SplitSeq(lines, "\n") {
		if name, value, ok := strings.Cut(line, "="); ok {
			r = r.WithHeader(name, []byte(value))
		} else {
			r = r.WithHeader(name, nil)
		}
	}
	return r
}

// headerCases gives the cause that a refusal must name, or "" for none.
var headerCases = map[string]string{
	"x-delay=0":                 "",
	"other=1\nX-DELAY= 90 \r":   "",
	"x-delay=+007":              "",
	"x-delay=315619200000":      "",
	"X-Deliver-At=0":            "",
	"x-cancel=3":                "",
	"x-delay=315619200001":      "over the limit of 10 years",
	"x-delay=1" + zeros:         "over the limit of 10 years",
	"x-delay=-1":                "cannot be negative",
	"x-deliver-at=-1" + zeros:   "cannot be negative",
	"x-deliver-at=1" + zeros:    "too large",
	"x-cancel=-2":               "cannot be negative",
	"x-delay=1.5":               "not a whole number",
	"x-delay=90s":               "not a whole number",
	"x-delay=\x00\x00\x00\x05":  "not a whole number",
	"x-delay=":                  "not a whole number",
	"x-delay":                   "not a whole number",
	"x-delays=5":                "needs one of the headers",
	"x-delay=1\nx-deliver-at=1": "both x-delay and x-deliver-at",
	"x-cancel=1\nx-delay=1":     "both x-cancel and x-delay",
	"x-delay=1\nX-Delay=1":      "x-delay twice",

	"x-delay=1\nX-Delay-ID= order 7\r":                         "",
	"x-delay=1\nx-delay-id=" + longestID:                       "",
	"x-cancel-id=a":                                            "",
	"x-cancel-schedule=a":                                      "",
	"x-schedule=a\nx-schedule-every=1000":                      "",
	cronIs + " 30\t2 * * MON-FRI\r":                            "",
	cronIs + "@Daily\nx-schedule-zone= Etc/GMT+5":              "",
	"x-delay=1\nx-delay-id=x" + longestID:                      "over the limit of 255",
	"x-delay=1\nx-delay-id":                                    "x-delay-id is empty",
	"x-delay=1\nx-delay-id=a\nx-delay-id=a":                    "x-delay-id twice",
	"x-delay-id=a":                                             "goes only with x-delay or x-deliver-at",
	"x-cancel-id=\xff":                                         "not UTF-8",
	"x-cancel-id=a\nx-delay=1":                                 "both x-cancel-id and x-delay",
	"x-schedule=a":                                             "exactly one of",
	"x-schedule-cron=@daily":                                   "no name in x-schedule",
	"x-schedule=a\nx-schedule-every=999":                       "shortest interval is 1000 ms",
	"x-schedule=a\nx-schedule-every=1h":                        "not a whole number",
	"x-schedule=a\nx-schedule-every=315619200001":              "over the limit of 10 years",
	"x-schedule=a\nx-schedule-every=1000\nx-schedule-zone=UTC": "an interval has no time of day",
	cronIs + "@daily\nx-schedule-every=1000":                   "exactly one of",
	cronIs:                                                     "empty spec",
	cronIs + "0 0 0 * * *":                                     "exactly 5 fields",
	cronIs + "60 * * * *":                                      "above maximum (59)",
	cronIs + "*/0 * * * *":                                     "positive number",
	cronIs + ", * * * *":                                       "an empty field",
	cronIs + "0 0 31 4 *":                                      "matches no time",
	cronIs + "@reboot":                                         "unrecognized descriptor",
	cronIs + "@every 1h":                                       "belongs in x-schedule-every",
	cronIs + "CRON_TZ=UTC":                                     "belongs in x-schedule-zone",
	cronIs + longestID + longestID + "* * *":                   "over the limit of 512",
	cronIs + "@daily\nx-schedule-zone=Local":                   "not the name of a time zone",
	cronIs + "@daily\nx-schedule-zone=europe/berlin":           "such as UTC or Europe/Berlin",
	cronIs + "@daily\nx-schedule-zone=Europe/../UTC":           "not the name of a time zone",
	cronIs + "@daily\nx-schedule-zone=":                        "not the name of a time zone",

	fmt.Sprint("x-deliver-at=", someTime+maxDelayMillis): "",
	fmt.Sprint("x-deliver-at=", someTime*1000):           "must be in Unix milliseconds",
}

const (
	zeros  = "000000000000000000000000000000"
	cronIs = "x-schedule=a\nx-schedule-cron="
)

var longestID = strings.Repeat("i", 255)

func TestHeadersAreCheckedWithACause(t *testing.T) {
	for headers, cause := range headerCases {
		_, err := admission{maxBytes: 1000}.check(withHeaders(headers), someTime, usage{})
		if cause == "" && err != nil || cause != "" && (!errors.Is(err, kerr.InvalidRecord) || !strings.Contains(err.Error(), cause)) {
			t.Errorf("%q: got %v, want %q", headers, err, cause)
		}
	}
}

func TestAFullQueueStillTakesCancels(t *testing.T) {
	a := admission{maxBytes: 1000, requireKeys: true}
	r := withHeaders("x-delay=1")
	r.Key = []byte("k")
	if _, err := a.check(r, someTime, usage{held: maxPending}); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a record: %v", err)
	}
	if _, err := a.check(withHeaders("x-cancel=1"), someTime, usage{held: maxPending}); err != nil {
		t.Errorf("a cancel: %v", err)
	}
	if _, err := a.check(withHeaders("x-cancel=1"), someTime, usage{openCancels: maxOpenCancels}); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a cancel, when open transactions hold too many: %v", err)
	}
}

// FuzzHeaders checks that whatever is admitted can be applied, since a failure
// there would stop every replica, and is then released within the size limit.
func FuzzHeaders(f *testing.F) {
	for headers := range headerCases {
		f.Add(headers, uint16(400))
	}
	f.Add("x-delay=1\nx-due-at=1\n=\nx-staged-offset", uint16(220))
	f.Fuzz(func(t *testing.T, headers string, maxBytes uint16) {
		r := withHeaders(headers)
		b, err := batch.Build(batch.None, batch.Producer{ID: -1}, r)
		if err != nil {
			t.Fatal(err)
		}
		check := func(r batch.Record) error {
			_, err := admission{maxBytes: int(maxBytes)}.check(r, someTime, usage{})
			return err
		}
		if _, err := batch.Validate(b, batch.Rules{MaxBytes: len(b), Check: check}); err != nil {
			if !errors.Is(err, kerr.InvalidRecord) && !errors.Is(err, kerr.MessageTooLarge) || len(err.Error()) > 600 {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		s := &state{names: newNames(salt{1})}
		b.Stamp(1<<62, 1)
		last := int64(someTime + maxDelayMillis)
		if err := errors.Join(s.applyBatch(b, someTime*int64(time.Millisecond)), s.applyNote(note{sealThrough: last}.encode())); err != nil {
			t.Fatal(err)
		}
		if i, _ := directiveOf(r, true); !i.isDelay() {
			return
		}
		var m merger
		if m.adopt(s.sealedRuns()); m.next().due < someTime || m.next().due > last {
			t.Fatalf("it is due at %d", m.next().due)
		}
		released, err := m.build(last, int(maxBytes), func(int64) (batch.Record, error) { return r, nil })
		if err == nil {
			_, err = batch.Validate(released, batch.Rules{MaxBytes: int(maxBytes)})
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

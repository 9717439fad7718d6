package delayq

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestTicksAcrossChangesOfTheClocks(t *testing.T) {
	t.Parallel()
	const layout = "2006-01-02T15:04Z07:00"
	// Each case has a time, and then the ticks that follow it.
	for name, c := range map[string]struct{ cron, zone, times string }{
		"a skipped time ticks at the jump": {"30 2 * * *", "Europe/Berlin", "2027-03-27T00:00+01:00 2027-03-27T02:30+01:00 2027-03-28T03:00+02:00 2027-03-29T02:30+02:00"},
		"skipped times tick once":          {"0,30 2,3 * * *", "Europe/Berlin", "2027-03-28T00:00+01:00 2027-03-28T03:00+02:00 2027-03-28T03:30+02:00 2027-03-29T02:00+02:00"},
		"a repeated time ticks once":       {"30 2 * * *", "Europe/Berlin", "2027-10-30T12:00+02:00 2027-10-31T02:30+02:00 2027-11-01T02:30+01:00"},
		"declared in the repeated hour":    {"30 2 * * *", "Europe/Berlin", "2027-10-31T02:10+01:00 2027-11-01T02:30+01:00"},
		"hourly in spring":                 {"30 * * * *", "America/New_York", "2027-03-14T01:00-05:00 2027-03-14T01:30-05:00 2027-03-14T03:30-04:00"},
		"hourly in autumn":                 {"30 * * * *", "America/New_York", "2027-11-07T01:00-04:00 2027-11-07T01:30-04:00 2027-11-07T01:30-05:00 2027-11-07T02:30-05:00"},
		"a day without a midnight":         {"@daily", "America/Sao_Paulo", "2018-11-03T12:00-03:00 2018-11-04T01:00-02:00 2018-11-05T00:00-02:00"},
		"a change of half an hour":         {"15 2 * * *", "Australia/Lord_Howe", "2027-10-02T12:00+10:30 2027-10-03T02:30+11:00 2027-10-04T02:15+11:00"},
		"the end of a leap year":           {"0 12 * * *", "Europe/Berlin", "2040-12-30T13:00+01:00 2040-12-31T12:00+01:00 2041-01-01T12:00+01:00"},
		"leap days":                        {"0 0 29 feb *", "Europe/Berlin", "2027-01-01T00:00+01:00 2028-02-29T00:00+01:00 2032-02-29T00:00+01:00"},
		"either kind of day":               {"0 0 1 * mon", "UTC", "2027-05-30T00:00Z 2027-05-31T00:00Z 2027-06-01T00:00Z 2027-06-07T00:00Z"},
	} {
		next, err := timing{cron: c.cron, zone: c.zone}.calendar(0)
		if err != nil {
			t.Fatal(err)
		}
		var last int64
		for text := range strings.FieldsSeq(c.times) {
			want, err := time.Parse(layout, text)
			if got := time.UnixMilli(next(last)); err != nil || last != 0 && !got.Equal(want) {
				t.Errorf("%s: got %v, want %v: %v", name, got.In(want.Location()), want, err)
			}
			last = want.UnixMilli()
		}
	}
}

func TestSundayMayEndTheWeek(t *testing.T) {
	t.Parallel()
	for days, same := range map[string]string{
		"7": "0", "07": "0", "7-7": "0", "7-2": "0-2", "1,7": "0,1", "0,7": "0", "5-7": "0,5,6", "6-7,2": "0,2,6", "0-7": "0-6", "1-7": "0-6",
		"1-7/2": "0,1,3,5", "2-7/2": "2,4,6", "0-7/7": "0", "*/7": "0", "fri-7": "0,5,6", "sat-sun": "0,6", "mon-sun/3": "0,1,4", "sun-sun": "0",
		"8": "", "17": "", "6-8": "", "8-7": "", "x-7": "", "-7": "", "1-7/0": "", "1-7/": "", "1-7/2/2": "",
	} {
		got, err := parseCron("7 7 7 7 " + days)
		if want, _ := parseCron("7 7 7 7 " + same); (got == nil) != (same == "") || got != nil && *got != *want {
			t.Errorf("%s gives %+v, want %+v: %v", days, got, want, err)
		}
	}
}

// The model watches a wall clock minute by minute, and ticks when that first passes a matching time.
func TestCalendarAgreesWithAWallClock(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Pacific/Chatham", "Antarctica/Troll"}).Draw(t, "zone")
		hours := rapid.SampledFrom([]string{"0", "1", "2", "3", "23", "0-3", "*/2", "*"}).Draw(t, "hours")
		expression := rapid.SampledFrom([]string{"0", "45", "*/20", "59"}).Draw(t, "minutes") + " " + hours + " * * " + rapid.SampledFrom([]string{"*", "sun", "sat"}).Draw(t, "days")
		next, err := timing{cron: expression, zone: name}.calendar(0)
		if err != nil {
			t.Fatal(err)
		}
		spec, _ := parseCron(expression)
		zone, _ := loadZone(name)
		wallAt := func(at time.Time) time.Time {
			_, offset := at.In(zone).Zone()
			return at.UTC().Add(time.Duration(offset) * time.Second)
		}
		matches := func(wall time.Time) bool {
			return spec.Minute>>wall.Minute()&(spec.Hour>>wall.Hour())&(spec.Dow>>wall.Weekday())&1 == 1
		}
		_, change := time.Date(rapid.IntRange(2025, 2045).Draw(t, "year"), time.Month(rapid.SampledFrom([]int{2, 7}).Draw(t, "month")), 1, 0, 0, 0, 0, zone).ZoneBounds()
		from := change.Add(-25 * time.Hour)
		passed, first, last := wallAt(from), next(from.UnixMilli()), int64(0)
		for at := from.Add(time.Minute); at.Before(change.Add(25 * time.Hour)); at = at.Add(time.Minute) {
			ticks := hours == "*" && matches(wallAt(at))
			for hours != "*" && passed.Before(wallAt(at)) {
				passed = passed.Add(time.Minute)
				ticks = ticks || matches(passed)
			}
			if ticks {
				last = at.UnixMilli()
			}
			if at.Sub(change).Abs() > 4*time.Hour && !ticks {
				continue
			}
			if got := next(at.UnixMilli() - time.Minute.Milliseconds()); (got == at.UnixMilli()) != ticks {
				t.Fatalf("at %v the model says %v, and the next tick is at %v", at, ticks, time.UnixMilli(got).In(zone))
			}
			if last != 0 && next.latest(first, at.UnixMilli()) != last {
				t.Fatalf("by %v the latest tick is %d, want %d", at, next.latest(first, at.UnixMilli()), last)
			}
		}
	})
}

// A test cannot hide the machine's own zone data, so it checks for the fallback.
func TestTimeZonesAreBuiltIn(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Imports}}", ".").Output()
	if err != nil || !bytes.Contains(out, []byte("time/tzdata")) {
		t.Errorf("the package imports %s: %v", out, err)
	}
}

package delayq

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // for a machine that has no time zone data of its own

	"github.com/robfig/cron/v3"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

const maxCronBytes = 512

// timing says when a schedule ticks: by cron and zone, or else every so many milliseconds. Two
// declarations have the same timing if these are equal.
type timing struct {
	cron, zone string
	every      int64
}

// parseTiming takes the values of the headers, each nil if absent. Replicas call it, so it must not
// depend on time zone data or on the cron library.
func parseTiming(expression, zone, every []byte) (t timing, err error) {
	switch {
	case (expression == nil) == (every == nil):
		return t, invalid("a schedule needs exactly one of %s and %s", delaymsg.Cron, delaymsg.Every)
	case every != nil && zone != nil:
		return t, invalid("%s goes only with %s, since an interval has no time of day", delaymsg.Zone, delaymsg.Cron)
	case every != nil:
		if t.every, err = parseNumber(delaymsg.Every, every); err == nil && t.every < delaymsg.MinEvery.Milliseconds() {
			err = invalid("%s is %d, and the shortest interval is %d ms", delaymsg.Every, t.every, delaymsg.MinEvery.Milliseconds())
		}
		return t, err
	case len(expression) > maxCronBytes:
		return t, invalid("%s has %d bytes, over the limit of %d", delaymsg.Cron, len(expression), maxCronBytes)
	case zone == nil:
		zone = []byte("UTC")
	}
	return timing{cron: strings.Join(strings.Fields(strings.ToLower(string(expression))), " "), zone: string(zone)}, nil
}

// check refuses a timing that has no tick.
func (t timing) check(now int64) error {
	next, err := t.calendar(now)
	if err == nil && next(now) == never {
		return invalid("%s is %.60q, which matches no time in the next five years", delaymsg.Cron, t.cron)
	}
	return err
}

// calendar returns the first tick after a time, or never.
type calendar func(after int64) int64

// latest returns the last tick that is due by end, given one that is.
func (next calendar) latest(tick, end int64) int64 {
	// Look back ever further, so that a long outage is not walked tick by tick.
	for back := delaymsg.MinEvery.Milliseconds(); end-back > tick; back *= 2 {
		if found := next(end - back); found <= end {
			tick = found
		}
	}
	for following := next(tick); following <= end; following = next(tick) {
		tick = following
	}
	return tick
}

// calendar takes the time from which an interval counts.
func (t timing) calendar(anchor int64) (calendar, error) {
	if t.every > 0 {
		return func(after int64) int64 { return anchor + (max(after-anchor, 0)/t.every+1)*t.every }, nil
	}
	spec, err := parseCron(t.cron)
	if err != nil {
		return nil, err
	}
	zone, err := loadZone(t.zone)
	if err != nil {
		return nil, err
	}
	return func(after int64) int64 { return nextInZone(spec, zone, time.UnixMilli(after)) }, nil
}

// parseCron returns a schedule that reads times in UTC.
func parseCron(expression string) (*cron.SpecSchedule, error) {
	switch {
	case strings.Contains(expression, "tz="):
		return nil, invalid("%s names a time zone, which belongs in %s", delaymsg.Cron, delaymsg.Zone)
	case strings.HasPrefix(expression, "@every"):
		return nil, invalid("%s is an interval, which belongs in %s", delaymsg.Cron, delaymsg.Every)
	}
	parsed, err := cron.ParseStandard(sundayAsZero(expression))
	if err != nil {
		return nil, invalid("%s is %.60q: %.120q", delaymsg.Cron, expression, err.Error())
	}
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok || min(spec.Minute, spec.Hour, spec.Dom, spec.Month, spec.Dow) == 0 {
		return nil, invalid("%s is %.60q, which has an empty field", delaymsg.Cron, expression)
	}
	spec.Location = time.UTC
	return spec, nil
}

var (
	weekdays = map[string]int{"sun": 0, "mon": 1, "tue": 2, "wed": 3, "thu": 4, "fri": 5, "sat": 6}
	dayRange = regexp.MustCompile(`^(\w+)(?:-(\w+)(?:/([1-9]\d?))?)?$`)
)

// sundayAsZero rewrites the days of the week for the library, whose week ends on Saturday. As in
// crontab, 7 is Sunday too, and a range may end there. It leaves mistakes for the library to report.
func sundayAsZero(expression string) string {
	const sunday = 7
	day := func(text string) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		} else if n, ok := weekdays[text]; ok {
			return n
		}
		return sunday + 1
	}
	at := strings.LastIndexByte(expression, ' ') + 1
	items := strings.Split(expression[at:], ",")
	for i, item := range items {
		m := dayRange.FindStringSubmatch(item)
		if m == nil {
			continue
		}
		from, to, step := day(m[1]), cmp.Or(m[2], m[1]), day(cmp.Or(m[3], "1"))
		switch endsWeek := day(to) == sunday || to == "sun" && from > 0; {
		case from == sunday && endsWeek:
			items[i] = "0"
		case from == sunday:
			items[i] = "0" + item[len(m[1]):]
		case from < sunday && endsWeek:
			if items[i] = fmt.Sprintf("%d-6/%d", from, step); (sunday-from)%step == 0 {
				items[i] += ",0"
			}
		}
	}
	return expression[:at] + strings.Join(items, ",")
}

var (
	// zoneName leaves out files such as localtime, which differ between machines.
	zoneName = regexp.MustCompile(`^[A-Z][\w+-]{0,20}(/[A-Z][\w+-]{0,20}){0,2}$`)
	zones    sync.Map // of those that have been loaded, by name
)

func loadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if zoneName.MatchString(name) && name != "Local" {
		if zone, err := time.LoadLocation(name); err == nil {
			zones.Store(name, zone)
			return zone, nil
		}
	}
	return nil, invalid("%s is %.64q, which is not the name of a time zone, such as UTC or Europe/Berlin", delaymsg.Zone, name)
}

// nextInZone returns the first tick after a time, or never.
//
// Given a zone, the library skips a time that the clocks jump over, and ticks twice at one that
// they repeat. So it is only asked about the wall clock, one UTC offset at a time. A skipped time
// then ticks at the jump, and a repeated one ticks the first time. An expression that matches every
// hour needs neither, and keeps its pace.
func nextInZone(spec *cron.SpecSchedule, zone *time.Location, after time.Time) int64 {
	const allHours = 1<<24 - 1
	hourly := spec.Hour&allHours == allHours
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	for from := after.Add(time.Millisecond); ; {
		start, end := from.In(zone).ZoneBounds()
		if !end.IsZero() && !end.After(from) { // as on the last day of a leap year, in zones given by a rule
			end = from.Add(time.Hour)
		}
		offset := offsetAt(from)
		wall := from.Add(offset)
		if shown := start.Add(offsetAt(start.Add(-time.Second))); !hourly && shown.After(wall) {
			wall = shown
		}
		wall = spec.Next(wall.Add(-time.Millisecond))
		switch due := wall.Add(-offset); {
		case wall.IsZero():
			return never
		case end.IsZero() || due.Before(end):
			return due.UnixMilli()
		case !hourly && wall.Before(end.Add(offsetAt(end))):
			return end.UnixMilli()
		}
		from = end
	}
}

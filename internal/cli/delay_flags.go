package cli

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/raftwood/raftwood/internal/delaymsg"
)

var (
	leadingDays = regexp.MustCompile(`^(\d{1,5})d`)
	errTooFar   = errors.New("the limit is 10 years")
)

// delayFlag is a flag's value such as 90s, 1h30m or 7d.
type delayFlag time.Duration

func (d *delayFlag) Type() string { return "DURATION" }

func (d *delayFlag) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *delayFlag) Set(text string) error {
	text = leadingDays.ReplaceAllStringFunc(strings.ToLower(strings.ReplaceAll(text, " ", "")), func(days string) string {
		n, _ := strconv.Atoi(strings.TrimSuffix(days, "d")) // five digits at most
		return strconv.Itoa(24*n) + "h"
	})
	delay, err := time.ParseDuration(text)
	switch {
	case err != nil || delay < 0:
		return errors.New("expected a duration such as 500ms, 90s, 1h30m or 7d")
	case delay > delaymsg.MaxDelay:
		return errTooFar
	}
	*d = delayFlag((delay + time.Millisecond - 1).Truncate(time.Millisecond))
	return nil
}

// timeFlag is a flag's value that is a date and time.
type timeFlag time.Time

func (f *timeFlag) Type() string { return "TIME" }

func (f *timeFlag) String() string {
	if time.Time(*f).IsZero() {
		return ""
	}
	return time.Time(*f).Format(time.RFC3339)
}

func (f *timeFlag) Set(text string) error {
	p, err := parsePosition(text, time.Now())
	// A position can also be an age, which has no dash past its sign.
	if err != nil || p.kind != atTime || strings.Count(text, "-") < 2 {
		return errors.New("expected a time such as 2026-01-31T09:00:00Z, or '2026-01-31 09:00' in the local zone")
	}
	if time.Until(p.time) > delaymsg.MaxDelay {
		return errTooFar
	}
	*f = timeFlag(p.time)
	return nil
}

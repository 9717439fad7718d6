package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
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
	delay, err := inspect.ParseDelay(text)
	*d = delayFlag(delay)
	return err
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
	p, err := inspect.ParsePosition(text, time.Now())
	// A position can also be an age, which has no dash past its sign.
	if err != nil || p.Kind != inspect.AtTime || strings.Count(text, "-") < 2 {
		return errors.New("expected a time such as 2026-01-31T09:00:00Z, or '2026-01-31 09:00' in the local zone")
	}
	if time.Until(p.Time) > delaymsg.MaxDelay {
		return inspect.ErrTooFar
	}
	*f = timeFlag(p.Time)
	return nil
}

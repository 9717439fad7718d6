package inspect

import "errors"

// Incomplete marks cause as the reason why a report lacks rows or figures. The
// report that is returned with it holds what could be learned. It returns nil
// for nil.
func Incomplete(cause error) error {
	if cause == nil || IsIncomplete(cause) {
		return cause
	}
	return incomplete{cause}
}

// IsIncomplete reports whether err came with a report that is right as far as it goes.
func IsIncomplete(err error) bool { return errors.Is(err, ErrIncomplete) }

type incomplete struct{ cause error }

func (e incomplete) Error() string { return ErrIncomplete.Error() + ": " + e.cause.Error() }

func (e incomplete) Unwrap() []error { return []error{ErrIncomplete, e.cause} }

// Partial is an incomplete report as JSON. Its shape differs from the report's,
// so that no program takes it for the whole.
type Partial struct {
	Why    string `json:"incomplete"`
	Report any    `json:"partial"`
}

package admin

import (
	"fmt"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// The kinds of failure, for errors.Is. An error's text names its subject and cause,
// and a broker's refusal also matches its code in franz-go's package kerr.
var (
	// ErrNotFound means that the topic, partition, group, user or other subject does not exist.
	ErrNotFound = inspect.ErrNotFound
	// ErrExists means that what was to be created exists already.
	ErrExists = inspect.ErrExists
	// ErrInUse means that the group or queue has live members, which must stop first.
	ErrInUse = inspect.ErrInUse
	// ErrDenied means that the login failed, or that the user lacks an ACL.
	ErrDenied = inspect.ErrDenied
	// ErrInvalid means that the request is wrong, and would be refused again.
	ErrInvalid = inspect.ErrInvalid
	// ErrUnsupported means that the cluster must finish an upgrade first, or has the feature turned off.
	ErrUnsupported = inspect.ErrUnsupported
	// ErrUnavailable means that a broker or a leader did not answer, and that a later
	// call may succeed. A change may have been made all the same.
	ErrUnavailable = inspect.ErrUnavailable
	// ErrIncomplete comes with a result that is right as far as it goes, but lacks rows
	// or figures. The error may also match the kind of its cause.
	ErrIncomplete = inspect.ErrIncomplete
)

// invalid returns an error that matches ErrInvalid.
func invalid(format string, args ...any) error {
	return inspect.Mark(ErrInvalid, fmt.Errorf(format, args...))
}

//go:build !linux && !darwin

package local

import (
	"errors"
	"os"
)

// BypassCache fails, since direct writes are not known here.
func BypassCache(*os.File) error { return errors.ErrUnsupported }

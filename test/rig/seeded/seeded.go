// Package seeded, once a test imports it, makes rapid's property tests the same
// in every run. -rapid.seed chooses other cases, and 0 draws a seed.
package seeded

import (
	"errors"
	"flag"

	_ "pgregory.net/rapid" // for its flags
)

func init() {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
}

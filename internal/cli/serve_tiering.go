package cli

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
)

// addTieringFlags returns the function that reads the flags once they are parsed.
func addTieringFlags(flags *pflag.FlagSet) func() (broker.Tiering, error) {
	cache := flags.String("tiered-cache", "", "`BYTES` of memory for records read from the object store, 8MiB or more (default: a 16th of the memory, up to 128MiB)")
	after := flags.Duration("tiered-upload-after", time.Minute, "`TIME` after which a quiet partition's records are uploaded, though they fill no object")
	return func() (broker.Tiering, error) {
		tiering := broker.Tiering{UploadAfter: *after}
		if *after <= 0 {
			return tiering, fmt.Errorf("--tiered-upload-after is %v, but must be above 0", *after)
		}
		if *cache == "" {
			return tiering, nil
		}
		bytes, err := humanize.ParseBytes(*cache)
		if err != nil || bytes == 0 || bytes > math.MaxInt64 || strings.Contains(*cache, ",") {
			return tiering, fmt.Errorf("--tiered-cache: %q is not a number of bytes above 0, such as 512MiB", *cache)
		}
		tiering.CacheBytes = int64(bytes)
		return tiering, nil
	}
}

package worker

import "time"

func init() { reviewInterval = 100 * time.Millisecond }

const DrainedFor = drainedFor

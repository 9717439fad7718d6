// Package delaymsg holds what brokers and clients must agree on for delayed
// delivery: the names of topics and headers, and Raftwood's own request.
package delaymsg

import (
	"strings"
	"time"
)

// The headers of a staged record. Each holds a decimal number.
const (
	Delay     = "x-delay"      // milliseconds from the append
	DeliverAt = "x-deliver-at" // Unix milliseconds
	Cancel    = "x-cancel"     // the offset of a pending record
)

// The headers that a release adds.
const (
	DueAt        = "x-due-at" // Unix milliseconds
	StagedOffset = "x-staged-offset"
)

// MaxDelay is ten years, with as many leap days as they can have.
const MaxDelay = (10*365 + 3) * 24 * time.Hour

const stagingPrefix = "__delay."

// Staging returns the name of a topic's staging topic.
func Staging(target string) string { return stagingPrefix + target }

// Target returns the topic that a staging topic feeds. For any other topic it
// returns the same name and false.
func Target(topic string) (target string, staging bool) {
	return strings.CutPrefix(topic, stagingPrefix)
}

// Is reports whether a header has one of the names above, in any letter case.
func Is[T string | []byte](name T, header string) bool {
	return len(name) == len(header) && strings.EqualFold(string(name), header)
}

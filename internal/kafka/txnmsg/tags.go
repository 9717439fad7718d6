package txnmsg

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Tag is a tagged field that holds text. Its number is far above Kafka's, and other clients skip it.
type Tag uint32

const (
	// Cause explains the error in a response to InitProducerId 6 or to a Forced EndTxn.
	Cause Tag = 10_000 + iota
	// Prepared marks an open two-phase transaction in ListTransactions and DescribeTransactions.
	Prepared
	// Forced marks an EndTxn as an operator's. Its producer is the one that wrote the transaction.
	Forced
	// ForcedCommit and ForcedAbort, in a response to InitProducerId 6, hold the Token of the id's
	// last two-phase transaction if something other than its producer ended it.
	ForcedCommit
	ForcedAbort
)

// Set adds the field.
func (t Tag) Set(tags *kmsg.Tags, text string) { tags.Set(uint32(t), []byte(text)) }

// Get returns the field, and whether it is there.
func (t Tag) Get(tags *kmsg.Tags) (text string, found bool) {
	tags.Each(func(key uint32, value []byte) {
		if key == uint32(t) {
			text, found = string(value), true
		}
	})
	return text, found
}

// Explain adds the Cause of err, if it has one.
func Explain(tags *kmsg.Tags, err error) {
	if message := kafkaerr.Message(err); message != nil {
		Cause.Set(tags, *message)
	}
}

// Error returns the error for a response's code, with its Cause.
func Error(code int16, tags *kmsg.Tags) error {
	if cause, found := Cause.Get(tags); found && code != 0 {
		return kafkaerr.New(kerr.TypedErrorForCode(code), "%s", cause)
	}
	return kerr.ErrorForCode(code)
}

// Token names a transaction by the producer that wrote it, as Java's PreparedTxnState does.
func Token(producer int64, epoch int16) string { return fmt.Sprintf("%d:%d", producer, epoch) }

// ParseToken reads a Token, ignoring spaces around it.
func ParseToken(token string) (producer int64, epoch int16, err error) {
	before, after, _ := strings.Cut(strings.TrimSpace(token), ":")
	id, idErr := strconv.ParseUint(before, 10, 63)
	count, epochErr := strconv.ParseUint(after, 10, 15)
	if idErr != nil || epochErr != nil {
		return -1, -1, fmt.Errorf("%.40q is not a transaction's token, which is PRODUCER:EPOCH", token)
	}
	return int64(id), int16(count), nil
}

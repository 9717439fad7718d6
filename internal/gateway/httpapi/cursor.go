package httpapi

import (
	"slices"
	"strconv"
	"strings"

	"github.com/raftwood/raftwood/internal/client"
)

// maxPlaces keeps a cursor within what a request's head can hold.
const maxPlaces = 512

// A cursor is where a reader goes on. Its text is the start of the topic's id, and then
// ".PARTITION-OFFSET" for each offset other than 0.
type cursor struct {
	topic  string
	places []place // by partition
}

type place struct {
	partition int32
	next      int64
}

func topicMark(id client.TopicID) string { return client.FormatTopicID(id)[:8] }

func (c cursor) append(dst []byte) []byte {
	dst = append(dst, c.topic...)
	for _, p := range c.places {
		if p.next > 0 {
			dst = strconv.AppendInt(append(dst, '.'), int64(p.partition), 10)
			dst = strconv.AppendInt(append(dst, '-'), p.next, 10)
		}
	}
	return dst
}

// move sets the next offset in one of the cursor's partitions.
func (c cursor) move(partition int32, next int64) {
	i, _ := slices.BinarySearchFunc(c.places, partition, func(p place, n int32) int { return int(p.partition - n) })
	c.places[i].next = next
}

func parseCursor(text string) (topic string, next map[int32]int64, err error) {
	parts, next := strings.Split(strings.TrimSpace(text), "."), map[int32]int64{}
	ok := len(parts[0]) == 8
	for _, part := range parts[1:] {
		left, right, _ := strings.Cut(part, "-")
		partition, err1 := strconv.ParseUint(left, 10, 31)
		offset, err2 := strconv.ParseUint(right, 10, 63)
		next[int32(partition)], ok = int64(offset), ok && err1 == nil && err2 == nil
	}
	if !ok {
		return "", nil, invalid("%.50q is not a cursor; to start at an offset or a time, use from", text)
	}
	return parts[0], next, nil
}

package inspect

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// Place is where a pending record stands in a listing.
type Place struct {
	Due       int64 // Unix milliseconds
	Partition int32
	Offset    int64
}

func (p Place) String() string { return fmt.Sprintf("%d:%d:%d", p.Due, p.Partition, p.Offset) }

// ParsePlace reads what String wrote.
func ParsePlace(text string) (p Place, ok bool) {
	due, id, _ := strings.Cut(strings.TrimSpace(text), ":")
	p.Partition, p.Offset, ok = ParseDelayID(id)
	var err error
	p.Due, err = strconv.ParseInt(due, 10, 64)
	return p, ok && err == nil
}

// ParseDelayID reads PARTITION:OFFSET.
func ParseDelayID(id string) (partition int32, offset int64, ok bool) {
	first, second, _ := strings.Cut(strings.TrimSpace(id), ":")
	p, partitionErr := strconv.ParseUint(first, 10, 31)
	o, offsetErr := strconv.ParseUint(second, 10, 62)
	return int32(p), int64(o), partitionErr == nil && offsetErr == nil
}

func (p Place) Compare(q Place) int {
	return cmp.Or(cmp.Compare(p.Due, q.Due), cmp.Compare(p.Partition, q.Partition), cmp.Compare(p.Offset, q.Offset))
}

// Query asks one partition for what follows p.
func (p Place) Query(partition int32, limit int) *delaymsg.ListQuery {
	q := &delaymsg.ListQuery{AfterDue: p.Due, AfterOffset: p.Offset, Limit: limit}
	if partition < p.Partition {
		q.AfterOffset = math.MaxInt64
	} else if partition > p.Partition {
		q.AfterOffset = -1
	}
	return q
}

package checker

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"strconv"
)

// ID names a value within its partition.
type ID struct{ Writer, Serial int }

func (id ID) String() string { return fmt.Sprintf("w%d#%d", id.Writer, id.Serial) }

const (
	keysPerWriter   = 8
	maxPaddingBytes = 600 // so that some values span sectors
)

// key is shared by some of a writer's values, so that compaction has work. One
// in eight has its own, and so must outlast compaction.
func (id ID) key() string {
	if id.Serial%(keysPerWriter+1) == 0 {
		return id.String()
	}
	return fmt.Sprintf("w%d/%d", id.Writer, id.Serial%keysPerWriter)
}

// value follows from the partition and the id alone, so any changed byte shows.
func (id ID) value(partition string) []byte {
	head := fmt.Appendf(nil, "%d %d %s ", id.Writer, id.Serial, partition)
	sum := crc32.ChecksumIEEE(head)
	return append(head, bytes.Repeat([]byte{'a' + byte(sum%26)}, int(sum%maxPaddingBytes))...)
}

// record is what an observer found at an offset.
type record struct {
	offset     int64
	time       int64 // Unix milliseconds
	key, value []byte
	headers    map[string]string
}

// identify reports false if r is not exactly a record made for the partition.
func (r record) identify(partition string) (id ID, ok bool) {
	fields := bytes.SplitN(r.value, []byte(" "), 3)
	if len(fields) < 3 {
		return id, false
	}
	id.Writer, _ = strconv.Atoi(string(fields[0])) // a bad number fails the comparison
	id.Serial, _ = strconv.Atoi(string(fields[1]))
	return id, string(r.key) == id.key() && bytes.Equal(r.value, id.value(partition))
}

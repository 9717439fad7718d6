package remote

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// Name identifies an object within its partition. Objects with the same name have the same bytes,
// so an upload may be repeated, or arrive late.
type Name struct {
	// The object covers the offsets [First, End).
	First, End int64
	// Serial is the only Catalog.Serial at which the object can be recorded.
	Serial int64
	// Term is the Raft term of the leader that made it.
	Term uint64
	// Owner tells apart clusters that are copies of one another.
	Owner uint64
	// Sum is the checksum of the object's index, which holds those of all its other bytes.
	Sum uint64
	// Level is 0 for an object of records. An index page lists objects of the level below its own.
	Level int
}

// String returns the last part of the object's key. Such parts sort by End.
func (n Name) String() string {
	kind := "records"
	if n.Level > 0 {
		kind = "page" + strconv.Itoa(n.Level)
	}
	return fmt.Sprintf("%019d-%d-%d-%d-%016x-%016x.%s", n.End, n.First, n.Serial, n.Term, n.Owner, n.Sum, kind)
}

// ClusterPrefix returns what the keys of all of a cluster's objects begin with.
func ClusterPrefix(cluster string) string { return "tiered/" + cluster + "/" }

// TopicPrefix returns what the keys of a topic's objects begin with.
func TopicPrefix(cluster string, topic [16]byte) string {
	return ClusterPrefix(cluster) + hex.EncodeToString(topic[:]) + "/"
}

// Prefix returns what the keys of a partition's objects begin with.
func Prefix(cluster string, topic [16]byte, partition int32) string {
	return TopicPrefix(cluster, topic) + strconv.Itoa(int(partition)) + "/"
}

// Key is what the key of an object says about it.
type Key struct {
	Cluster   string
	Topic     [16]byte
	Partition int32
	Name      Name
}

// String returns the key in the store.
func (k Key) String() string { return Prefix(k.Cluster, k.Topic, k.Partition) + k.Name.String() }

// ParseKey is the inverse of Key.String. It is false for anything that no partition has written.
func ParseKey(key string) (Key, bool) {
	parts := strings.Split(key, "/")
	if len(parts) != 5 {
		return Key{}, false
	}
	base, kind, _ := strings.Cut(parts[4], ".")
	fields := strings.Split(base, "-")
	if len(fields) != 6 {
		return Key{}, false
	}
	// Whatever fails to parse also fails the comparison at the end.
	number := func(text string, base, bits int) uint64 {
		n, _ := strconv.ParseUint(text, base, bits)
		return n
	}
	k := Key{Cluster: parts[1], Partition: int32(number(parts[3], 10, 31)), Name: Name{
		End: int64(number(fields[0], 10, 63)), First: int64(number(fields[1], 10, 63)), Serial: int64(number(fields[2], 10, 63)),
		Term: number(fields[3], 10, 64), Owner: number(fields[4], 16, 64), Sum: number(fields[5], 16, 64),
		Level: int(number(strings.TrimPrefix(kind, "page"), 10, 7)),
	}}
	topic, _ := hex.DecodeString(parts[2])
	copy(k.Topic[:], topic)
	if k.String() != key {
		return Key{}, false
	}
	return k, true
}

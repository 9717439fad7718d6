// Package settings reads named values from a file of "key = value" lines and
// from environment variables. Brokers' settings and clients' credentials share it.
//
// A value may be a secret, so no error of this package quotes one.
package settings

import (
	"fmt"
	"slices"
	"strings"
)

// Prefixes of environment variables. No broker setting starts with "client-",
// so that one environment can serve a broker and a client.
const (
	BrokerPrefix = "RAFTWOOD_"
	ClientPrefix = "RAFTWOOD_CLIENT_"
)

// Entry is one value and the place it came from.
type Entry struct {
	Key    string // in lower case, with hyphens
	Value  string
	Source string // for messages: "FILE line N", or the name of a variable
}

// Variable returns the name of the environment variable that holds key.
func Variable(prefix, key string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}

// FromEnv returns the variables of environ, as from os.Environ, that start with
// prefix. One that stands for none of keys is an error. Values are taken as they
// are, and may be empty.
func FromEnv(environ []string, prefix string, keys []string) ([]Entry, error) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = Variable(prefix, key)
	}
	var entries []Entry
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("unknown environment variable %q%s", name, hint(strings.ToUpper(name), names))
		}
		entries = append(entries, Entry{keys[i], value, name})
	}
	return entries, nil
}

// hint proposes the known word that is nearest to word, if one is near.
func hint(word string, known []string) string {
	best, least := "", 3
	for _, candidate := range known {
		if d := distance(word, candidate); d < least && d < len(candidate) {
			best, least = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// distance counts the insertions, deletions and replacements that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

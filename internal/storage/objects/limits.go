package objects

import (
	"fmt"
	"math"
	"strings"
)

// MaxKeyBytes is the length of the longest key. S3 allows 1,024, which leaves room for a user's prefix.
const MaxKeyBytes = 512

// maxPartBytes is the length of the longest file name.
const maxPartBytes = 255

func validPart(part string) bool {
	return part != "" && part[0] != '.' && len(part) <= maxPartBytes && !strings.ContainsFunc(part, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
	})
}

// CheckKey returns an error unless each key has the form that Store describes.
func CheckKey(keys ...string) error {
	for _, key := range keys {
		if len(key) > MaxKeyBytes {
			return fmt.Errorf("the key %.40q... has %d bytes, and the limit is %d", key, len(key), MaxKeyBytes)
		}
		for part := range strings.SplitSeq(key, "/") {
			if !validPart(part) {
				return fmt.Errorf(`%q is not a key: each part between slashes has 1 to %d letters, digits and "-_.", and no dot first`, key, maxPartBytes)
			}
		}
	}
	return nil
}

// CheckPrefix returns an error unless a key can begin with prefix.
func CheckPrefix(prefix string) error {
	if prefix == "" {
		return nil
	}
	return CheckKey(strings.TrimSuffix(prefix, "/"))
}

// CheckSize returns an error if an object would be larger than MaxBytes.
func CheckSize(key string, bytes int64) error {
	if bytes > MaxBytes {
		return fmt.Errorf("object %s has %d bytes, and the limit is %d", key, bytes, MaxBytes)
	}
	return nil
}

// CheckRead returns an error for arguments of ReadAt that no object can satisfy.
func CheckRead(key string, into []byte, position int64) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	if position < 0 || position > math.MaxInt64-int64(len(into)) {
		return fmt.Errorf("object %s has no position %d", key, position)
	}
	return nil
}

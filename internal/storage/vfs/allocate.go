package vfs

import (
	"crypto/rand"
	"errors"
	"syscall"
)

// NoSpace reports whether a write was refused for a full disk or a quota.
func NoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// fill takes blocks by writing to them, with bytes that no file system can compress or share.
func fill(f File, pos, length int64) error {
	buf := make([]byte, min(length, 256<<10))
	for end := pos + length; pos < end; pos += int64(len(buf)) {
		buf = buf[:min(int64(len(buf)), end-pos)]
		rand.Read(buf)
		if _, err := f.WriteAt(buf, pos); err != nil {
			return err
		}
	}
	return nil
}

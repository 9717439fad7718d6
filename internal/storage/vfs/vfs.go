// Package vfs is the one interface through which Raftwood reaches the disk, so
// that tests can fail any operation and drop whatever was not synced.
package vfs

import "io"

// Mode says how a file is opened.
type Mode uint8

const (
	// ReadOnly opens an existing file for reading.
	ReadOnly Mode = iota
	// ReadWrite opens an existing file for reading and writing.
	ReadWrite
	// Create opens a file for reading and writing, making or emptying it first.
	Create
)

// FS is a file system. A change to a folder's entries is durable only after
// SyncDir of that folder, and a change to a file only after File.Sync.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// Mkdir makes one folder. It gives fs.ErrExist if the name is taken.
	Mkdir(dir string) error
	// ReadDir returns the names in dir, sorted.
	ReadDir(dir string) ([]string, error)
	// Rename atomically replaces to with from.
	Rename(from, to string) error
	// RemoveAll removes a file or a tree. A missing path is no error.
	RemoveAll(path string) error
	SyncDir(dir string) error
	// OpenVolume opens the file system that holds dir. Where a sync of all of it cannot
	// be relied on, it gives errors.ErrUnsupported.
	OpenVolume(dir string) (Volume, error)
	// Free returns the bytes that can still be written to the disk that holds dir.
	Free(dir string) (int64, error)
	// Boot returns a number other than 0 that changes whenever unsynced writes may have
	// been lost: with each start of the machine, and not of the process.
	Boot() uint64
	// Birth returns a number that a file keeps for as long as it exists, and that no copy of it has.
	Birth(path string) (uint64, error)
	// CommitBolt runs one commit in a file that Bolt writes by itself, while nothing else
	// uses the file. After an error, the file must be opened again.
	CommitBolt(path string, commit func() error) error
}

// Volume is an open file system.
type Volume interface {
	io.Closer
	// Sync makes everything on it durable. It reports a failed write of any file since
	// OpenVolume, but only once.
	Sync() error
}

// File is an open file. Its methods may be called concurrently, except Close.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// WritevAt writes all of bufs, end to end, at pos. After an error, any
	// prefix may have been written. It may change the elements of bufs.
	WritevAt(bufs [][]byte, pos int64) error
	Size() (int64, error)
	// Truncate sets the size, and gives back any space reserved beyond it.
	Truncate(size int64) error
	// Reserve asks for disk space for a range without changing the size. It is
	// a hint against fragmentation: a later write reports any lack of space.
	Reserve(pos, length int64)
	// Allocate takes real blocks for a range, and grows the file to its end. What the range
	// then holds is undefined. After an error, any part of it may have been taken.
	Allocate(pos, length int64) error
	// Evict asks the kernel to free the clean pages that cache a range, of which
	// m maps any part from the file's start. It is a hint, and changes nothing that can be read.
	Evict(m Mapping, from, to int64)
	// Sync makes the contents and the size durable.
	Sync() error
	// MapAt maps length bytes for reading from pos, which is a multiple of the page size. The
	// length may exceed the size, to leave room for growth. The mapping outlives Close.
	MapAt(pos int64, length int) (Mapping, error)
}

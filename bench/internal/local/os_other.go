//go:build !linux

package local

import (
	"os"
	"syscall"
)

func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Flush writes out the dirty pages of all file systems.
func Flush(string) { _ = syscall.Sync() }

// SyncData makes a file's contents durable.
func SyncData(f *os.File) error { return f.Sync() }

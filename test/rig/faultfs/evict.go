package faultfs

import "github.com/raftwood/raftwood/internal/storage/vfs"

func (f *file) Evict(m vfs.Mapping, from, to int64) { f.real.Evict(m, from, to) }

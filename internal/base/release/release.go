// Package release says which version of Raftwood is running.
package release

import (
	"cmp"
	"runtime/debug"
	"sync"
)

const (
	module      = "github.com/raftwood/raftwood"
	unversioned = "(devel)"
)

// Version is the version of Raftwood's module, also inside another program. Unless the commit has a
// tag, it ends with the commit's hash.
var Version = sync.OnceValue(func() string {
	info, _ := debug.ReadBuildInfo()
	return VersionIn(info)
})

// VersionIn takes nil for a program without build information.
func VersionIn(info *debug.BuildInfo) string {
	info = cmp.Or(info, new(debug.BuildInfo))
	for _, m := range info.Deps {
		if m.Path == module {
			return cmp.Or(cmp.Or(m.Replace, m).Version, unversioned)
		}
	}
	return cmp.Or(info.Main.Version, unversioned)
}

package version

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestText(t *testing.T) {
	clone := &debug.BuildInfo{Main: debug.Module{Version: "v1.2.3+dirty"}, Settings: []debug.BuildSetting{
		{Key: "vcs.revision", Value: "abc123"}, {Key: "vcs.time", Value: "2026-01-31T09:00:00Z"}, {Key: "vcs.modified", Value: "true"},
	}}
	for info, want := range map[*debug.BuildInfo]string{
		clone:                                   "raftwood v1.2.3+dirty\ncommit   abc123 of 2026-01-31T09:00:00Z, with changes\nbuilt ",
		{Main: debug.Module{Version: "v1.2.3"}}: "raftwood v1.2.3\nbuilt ",
		nil:                                     "raftwood (devel)\nbuilt ",
	} {
		if got := describe(info).text("raftwood"); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want it to start with %q", got, want)
		}
	}
}

package release

import (
	"runtime/debug"
	"testing"
)

func TestAnEmbeddedBrokerGivesItsOwnVersion(t *testing.T) {
	shop := debug.Module{Path: "example.com/shop", Version: "v9.0.0"}
	for want, info := range map[string]*debug.BuildInfo{
		"v1.2.0":  {Main: debug.Module{Path: module, Version: "v1.2.0"}},
		"v1.3.0":  {Main: shop, Deps: []*debug.Module{{Path: "example.com/other", Version: "v2.0.0"}, {Path: module, Version: "v1.3.0"}}},
		"(devel)": {Main: shop, Deps: []*debug.Module{{Path: module, Version: "v0.0.0", Replace: &debug.Module{Path: "../raftwood"}}}},
	} {
		if got := VersionIn(info); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

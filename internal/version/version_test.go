package version

import (
	"runtime/debug"
	"testing"
)

func TestRecorded(t *testing.T) {
	other := debug.Module{Path: "example.com/operator", Version: "v9.0.0"}
	for name, c := range map[string]struct {
		info *debug.BuildInfo
		want string
	}{
		"no build info": {nil, ""},
		"installed":     {&debug.BuildInfo{Main: debug.Module{Path: module, Version: "v1.2.3"}}, "v1.2.3"},
		"unstamped":     {&debug.BuildInfo{Main: debug.Module{Path: module, Version: "(devel)"}}, ""},
		"embedded":      {&debug.BuildInfo{Main: other, Deps: []*debug.Module{{Path: module, Version: "v1.2.3"}}}, "v1.2.3"},
		"replaced":      {&debug.BuildInfo{Main: other, Deps: []*debug.Module{{Path: module, Version: "v1.2.3", Replace: &debug.Module{Path: "../fork"}}}}, ""},
	} {
		if got := recorded(c.info); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// Package version tells which build is running.
package version

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

const module = "github.com/outrigger-dev/outrigger"

// The Makefile sets these with -ldflags -X, because the toolchain's own stamp can be turned off.
var release, commit string

// String is the release, else the module version that the Go toolchain recorded, else "devel".
func String() string {
	info, _ := debug.ReadBuildInfo()
	return cmp.Or(release, recorded(info), "devel")
}

// recorded also looks among the dependencies: in a program that embeds the shim, the main module
// is somebody else's.
func recorded(info *debug.BuildInfo) string {
	if info == nil {
		return ""
	}
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path == module {
			if version := cmp.Or(m.Replace, m).Version; version != "(devel)" {
				return version
			}
		}
	}
	return ""
}

// Details names the commit, where it is known, the toolchain and the platform.
func Details() string {
	details := fmt.Sprintf("%s, %s/%s", runtime.Version(), runtime.GOOS, runtime.GOARCH)
	if commit != "" {
		return "commit " + commit + ", " + details
	}
	return details
}

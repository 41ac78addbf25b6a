// Package version tells which build is running.
package version

import "runtime/debug"

// release is set with -ldflags -X when a release is built.
var release string

// String is the release, else the module version that the Go toolchain recorded, else "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

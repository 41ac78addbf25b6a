//go:build !linux

package harness

import "syscall"

// childAttributes leaves a child in our process group: without Pdeathsig, sharing our Ctrl-C is
// what keeps it from outliving an interrupted test.
func childAttributes() *syscall.SysProcAttr { return nil }

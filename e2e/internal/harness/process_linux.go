package harness

import "syscall"

// childAttributes makes a child die with us, even when we are killed. In a process group of its
// own it does not get our Ctrl-C, so that we can stop things in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

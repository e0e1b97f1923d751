package sandbox

import "syscall"

// A group of its own keeps Ctrl-C from the child, so that the sandbox can stop things in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

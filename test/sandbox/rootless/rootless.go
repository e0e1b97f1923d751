// Package rootless runs programs as an unprivileged user, in user, mount, network, PID, cgroup, UTS and IPC namespaces
// of their own. They are root there, and can change nothing outside.
//
// The namespaces last as long as their first process, a copy of the running program. That ends when its parent does,
// however it dies, and the kernel then removes every process, mount and network device.
package rootless

import "errors"

// ErrUnsupported matches the error of a machine that cannot make the namespaces.
var ErrUnsupported = errors.New("no rootless namespaces")

// Bind shows the directory Outside at the path Inside, which must be below /run.
type Bind struct{ Outside, Inside string }

//go:build !linux

package sandbox

import "syscall"

// Only Linux can tie a child to its parent. Elsewhere it stays in the parent's group, and shares its Ctrl-C.
func childAttributes() *syscall.SysProcAttr { return nil }

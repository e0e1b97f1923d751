//go:build !linux

package rootless

import (
	"fmt"
	"net"
	"os/exec"
)

// Namespaces exist only on Linux.
type Namespaces struct{}

// Start always fails.
func Start(...Bind) (*Namespaces, error) {
	return nil, fmt.Errorf("%w: they need Linux", ErrUnsupported)
}

func (*Namespaces) Stop()                            {}
func (*Namespaces) Command(...string) *exec.Cmd      { return nil }
func (*Namespaces) Chown(string) error               { return ErrUnsupported }
func (*Namespaces) Dial(string) (net.Conn, error)    { return nil, ErrUnsupported }
func (*Namespaces) Listen(int) (net.Listener, error) { return nil, ErrUnsupported }

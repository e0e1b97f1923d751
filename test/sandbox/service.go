package sandbox

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/install"
)

// RouteAdmission does for olmx's Service what kube-proxy would: it passes the API server's calls to any replica that
// answers, until ctx ends. Without it the admission webhook is down, and fails open.
func (s *Sandbox) RouteAdmission(ctx context.Context) error {
	service, err := s.Clientset.CoreV1().Services(install.DefaultNamespace).Get(ctx, install.ServiceName, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("route admission: %w", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(install.WebhookPort)))
	if err != nil {
		return fmt.Errorf("route admission: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go s.forward(ctx, caller)
		}
	}()
	return nil
}

func (s *Sandbox) forward(ctx context.Context, caller net.Conn) {
	defer caller.Close()
	defer context.AfterFunc(ctx, func() { _ = caller.Close() })()
	s.mu.Lock()
	addresses := slices.Clone(s.webhooks)
	s.mu.Unlock()
	for _, i := range rand.Perm(len(addresses)) {
		replica, err := new(net.Dialer).DialContext(ctx, "tcp", addresses[i])
		if err != nil {
			continue
		}
		go func() {
			_, _ = io.Copy(replica, caller) // Either side may hang up.
			_ = replica.Close()
		}()
		_, _ = io.Copy(caller, replica)
		return
	}
}

package sandbox

import (
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	ociregistry "github.com/google/go-containerregistry/pkg/registry"
)

// registry keeps its content in memory while its server comes and goes.
type registry struct {
	handler http.Handler

	mu     sync.Mutex
	server *http.Server
}

func (s *Sandbox) startRegistry() error {
	s.registry = &registry{handler: ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)))}
	s.onStop(s.StopRegistry)
	if err := s.StartRegistry(); err != nil {
		return err
	}
	return os.WriteFile(s.path("registry"), []byte(s.Registry), 0o644)
}

// StartRegistry brings a stopped registry back, at the same address and with the same content.
func (s *Sandbox) StartRegistry() error {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server != nil {
		return nil
	}
	listener, err := net.Listen("tcp", s.Registry)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: r.handler, ReadHeaderTimeout: time.Minute}
	r.server = server
	go func() { _ = server.Serve(listener) }() // It returns when the server is closed.
	if s.namespaces == nil {
		return nil
	}
	inside, err := s.namespaces.Listen(portOf(s.Registry))
	if err != nil {
		return err
	}
	go func() { _ = server.Serve(inside) }()
	return nil
}

// StopRegistry makes the registry refuse connections.
func (s *Sandbox) StopRegistry() {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server != nil {
		r.server.Close()
		r.server = nil
	}
}

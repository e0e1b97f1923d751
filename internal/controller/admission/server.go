// Package admission refuses a wrong config when it is written, so that "kubectl apply" fails and names the field.
// Every replica serves it. It is a courtesy and fails open: the reconcilers check everything again.
package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/rollout"
)

// Options configure the server.
type Options struct {
	Address string
	// Namespace is the controller's own.
	Namespace    string
	Catalogs     *catalog.Store
	CertProvider render.CertProvider
}

// Setup adds the server, and what keeps its certificate, to a manager.
func Setup(mgr ctrl.Manager, opts Options) error {
	client, err := kube.New(mgr.GetConfig())
	if err != nil {
		return err
	}
	engine := rollout.New(rollout.Options{Client: client, Namespace: opts.Namespace, CertProvider: opts.CertProvider})
	mux := http.NewServeMux()
	mux.Handle(install.ExtensionsPath, admission.WithValidator[*v1.ClusterExtension](mgr.GetScheme(), &extensions{engine: engine, catalogs: opts.Catalogs}))
	mux.Handle(install.SetsPath, admission.WithValidator[*v1alpha1.ClusterExtensionSet](mgr.GetScheme(), sets{}))
	mux.Handle(install.TeardownPath, &admission.Webhook{Handler: teardown{client}})

	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", opts.Address)
	if err != nil {
		return fmt.Errorf("--webhook-bind-address: %w", err)
	}
	certificate := newCertificate(client, opts.Namespace)
	return errors.Join(mgr.Add(certificate), mgr.AddReadyzCheck("admission", certificate.ready), mgr.Add(&manager.Server{
		Name:            "admission",
		Server:          &http.Server{Handler: mux, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute},
		Listener:        tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate.get}),
		ShutdownTimeout: new(2 * time.Second),
	}))
}

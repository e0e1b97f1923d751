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

	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/cluster/observe"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/render"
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
	stages := pipeline.Options{Client: client, Namespace: opts.Namespace, CertProvider: opts.CertProvider, Catalogs: opts.Catalogs, Pull: neverPull}
	mux := http.NewServeMux()
	mux.Handle(install.ExtensionsPath, admission.WithValidator[*v1.ClusterExtension](mgr.GetScheme(), &extensions{stages}))
	mux.Handle(install.SetsPath, admission.WithValidator[*v1alpha1.ClusterExtensionSet](mgr.GetScheme(), sets{}))
	mux.Handle(install.TeardownPath, &admission.Webhook{Handler: teardown{client}})

	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", opts.Address)
	if err != nil {
		return fmt.Errorf("--webhook-bind-address: %w", err)
	}
	certificate := &certificate{client: client, namespace: opts.Namespace, store: ledger.New(client, opts.Namespace)}
	return errors.Join(mgr.Add(certificate), mgr.AddReadyzCheck("admission", certificate.ready), mgr.Add(&manager.Server{
		Name:            "admission",
		Server:          &http.Server{Handler: mux, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute},
		Listener:        tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate.get}),
		ShutdownTimeout: new(2 * time.Second),
	}))
}

// teardownTimeout stays under the webhook's timeout.
const teardownTimeout = 25 * time.Second

// teardown delays the deletion of the controller's own objects while the ClusterExtension CRD is being deleted, and
// then allows it. "kubectl delete -f" sends all of its requests at once, and a controller that lost its rights at that
// moment would leave its finalizers, and so the CRD, hanging.
type teardown struct{ client *kube.Client }

func (t teardown) Handle(ctx context.Context, _ admission.Request) admission.Response {
	// However the wait ends, the answer is yes.
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, teardownTimeout, true, func(ctx context.Context) (bool, error) {
		definition, err := observe.Direct{Client: t.client}.Get(ctx, manifest.CRDRef(v1.ClusterExtensionCRD))
		return definition == nil || !definition.Deleting, err
	})
	return admission.Allowed("")
}

// Package controller wires the reconcilers, and the servers beside them, into one process.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/controller/admission"
	"olmx.dev/olmx/internal/controller/catalogs"
	"olmx.dev/olmx/internal/controller/extension"
	"olmx.dev/olmx/internal/controller/set"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/internal/render"
)

// Run runs the controller until the context ends, or it loses its leadership.
func Run(ctx context.Context, config *rest.Config, opts Options) error {
	if opts.CertProvider != "olmx" && opts.CertProvider != "cert-manager" {
		return fmt.Errorf("--cert-provider is %q, and must be olmx or cert-manager", opts.CertProvider)
	}
	// The API server's priority and fairness knows its load better than a limit here could.
	config = rest.CopyConfig(config)
	config.QPS = -1
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	secrets := newPullSecrets(clientset, opts.Namespace)
	if err := os.MkdirAll(opts.CacheDir, 0o700); err != nil {
		return fmt.Errorf("--cache-dir: %w", err)
	}
	images, err := newImageClient(opts, secrets)
	if err != nil {
		return err
	}
	identity, release, err := claimIdentity(opts.CacheDir)
	if err != nil {
		return err
	}
	defer release()
	mgr, err := newManager(config, opts, identity)
	if err != nil {
		return err
	}

	store := &catalog.Store{}
	catalogReconciler, err := catalogs.Setup(mgr, catalogs.Options{
		Store: store, Images: images, Dir: opts.CacheDir, Peers: peers(mgr, opts.Namespace),
		BaseURL: cmp.Or(opts.CatalogBaseURL, fmt.Sprintf("http://%s.%s.svc", install.ServiceName, opts.Namespace)),
	})
	if err != nil {
		return err
	}
	certProvider := render.CertProvider(opts.CertProvider)
	err = errors.Join(
		mgr.Add(&manager.Server{
			Name:            "catalogs",
			Server:          &http.Server{Addr: opts.CatalogAddress, Handler: catalogReconciler.Handler(), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute},
			ShutdownTimeout: new(2 * time.Second),
		}),
		extension.Setup(mgr, extension.Options{Namespace: opts.Namespace, Catalogs: store, Images: images, CertProvider: certProvider}),
		set.Setup(mgr),
		admission.Setup(mgr, admission.Options{Address: opts.WebhookAddress, Namespace: opts.Namespace, Catalogs: store, CertProvider: certProvider}),
	)
	if err != nil {
		return err
	}

	// No pull may start before the credentials are known.
	if err := secrets.watch(ctx, catalogReconciler.RetryNow); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// peers are reached through the API server's proxy, which needs no DNS, and goes to the Service's own pods alone.
func peers(mgr ctrl.Manager, namespace string) *catalogs.Peers {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil
	}
	url := fmt.Sprintf("%s/api/v1/namespaces/%s/services/%s:catalogs/proxy", mgr.GetConfig().Host, namespace, install.ServiceName)
	return &catalogs.Peers{Client: mgr.GetHTTPClient(), URL: url}
}

func newManager(config *rest.Config, opts Options, identity string) (ctrl.Manager, error) {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, v1.AddToScheme, v1alpha1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return nil, err
	}
	lease, err := newLease(config, opts, identity)
	if err != nil {
		return nil, err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                 scheme,
		Cache:                  cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Metrics:                metricsserver.Options{BindAddress: opts.MetricsAddress},
		HealthProbeBindAddress: opts.HealthAddress,
		PprofBindAddress:       opts.ProfileAddress,

		LeaderElection:                      opts.LeaderElect,
		LeaderElectionID:                    leaseName,
		LeaderElectionResourceLockInterface: lease,
		LeaderElectionReleaseOnCancel:       true,
		LeaseDuration:                       new(leaseDuration),
		RenewDeadline:                       new(renewDeadline),
		RetryPeriod:                         new(retryPeriod),
	})
	if err != nil {
		return nil, err
	}
	synced := func(request *http.Request) error {
		if !mgr.GetCache().WaitForCacheSync(request.Context()) {
			return errors.New("the caches are still filling")
		}
		return nil
	}
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("caches", synced))
}

package controller

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"olmx.dev/olmx/internal/content/image"
)

func newImageClient(opts Options, keychain authn.Keychain) (*image.Client, error) {
	mirrors, err := image.ParseMirrors(opts.RegistryMirrors)
	if err != nil {
		return nil, err
	}
	pulls := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "olmx_image_pull_duration_seconds",
		Help:    "Time to download and unpack an image that the cache lacked.",
		Buckets: prometheus.ExponentialBuckets(0.025, 4, 8),
	}, []string{"kind", "result"})
	return image.NewClient(image.Options{
		CacheDir: filepath.Join(opts.CacheDir, "images"),
		CADir:    opts.RegistryCADir,
		Mirrors:  mirrors,
		Insecure: opts.InsecureRegistries,
		Keychain: keychain,
		Downloaded: func(kind string, took time.Duration, err error) {
			result := "success"
			if err != nil {
				result = "error"
			}
			pulls.WithLabelValues(kind, result).Observe(took.Seconds())
		},
	}), metrics.Registry.Register(pulls)
}

// pullSecrets is the keychain of the Docker config Secrets in the controller's namespace. It caches no other Secret.
type pullSecrets struct {
	informer cache.SharedIndexInformer
	keys     atomic.Pointer[image.Keychain]
}

func newPullSecrets(clientset kubernetes.Interface, namespace string) *pullSecrets {
	p := &pullSecrets{informer: coreinformers.NewFilteredSecretInformer(clientset, namespace, 0, nil, func(list *metav1.ListOptions) {
		list.FieldSelector = "type=" + string(corev1.SecretTypeDockerConfigJson)
	})}
	p.keys.Store(&image.Keychain{})
	return p
}

// Resolve implements authn.Keychain.
func (p *pullSecrets) Resolve(target authn.Resource) (authn.Authenticator, error) {
	return p.keys.Load().Resolve(target)
}

// watch returns once the Secrets are read, and from then on calls changed after each change of one.
func (p *pullSecrets) watch(ctx context.Context, changed func()) error {
	reload := func(any) {
		p.reload(ctx)
		changed()
	}
	handler, err := p.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: reload, DeleteFunc: reload, UpdateFunc: func(_, secret any) { reload(secret) },
	})
	if err != nil {
		return err
	}
	go p.informer.RunWithContext(ctx)
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if !cache.WaitFor(limited, "", handler.HasSyncedChecker()) {
		return errors.New("cannot list the pull secrets: check the connection to the API server, and the controller's RBAC")
	}
	return nil
}

func (p *pullSecrets) reload(ctx context.Context) {
	store := p.informer.GetStore()
	var all image.Keychain
	for _, key := range slices.Sorted(slices.Values(store.ListKeys())) {
		item, _, _ := store.GetByKey(key)
		secret, ok := item.(*corev1.Secret)
		if !ok {
			continue
		}
		keys, err := image.ParseDockerConfig(secret.Data[corev1.DockerConfigJsonKey])
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "ignoring a pull secret", "secret", key)
		}
		all = append(all, keys...)
	}
	p.keys.Store(&all)
}

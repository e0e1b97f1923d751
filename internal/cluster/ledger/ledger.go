// Package ledger stores olmx's own state in its namespace: revisions as Helm v3 releases, bundles,
// CAs and the hash key.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	helm "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/render/expand"
)

// Ledger stores revisions in the controller's namespace. A write fails if someone else has made one since it last
// looked. Calls for different extensions may run at once.
type Ledger struct {
	identity  manifest.Identity
	namespace string
	secrets   corev1client.SecretInterface
	index     index
	cache     *Cache
	key       hashKey
	moves     moves
	// traces holds a cachedTrace for each extension.
	traces sync.Map
}

// New returns the ledger in a namespace.
func New(client *kube.Client, namespace string) *Ledger { return NewCache().Ledger(client, namespace) }

// Ledger returns the ledger in a namespace, with this cache.
func (c *Cache) Ledger(client *kube.Client, namespace string) *Ledger {
	return &Ledger{
		identity:  client.Identity,
		namespace: namespace,
		secrets:   client.Typed.CoreV1().Secrets(namespace),
		index: index{
			secrets:    client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace),
			extensions: map[string]map[string]entry{}, upToDate: map[string]bool{}, listings: map[string]*listing{},
		},
		cache: c,
	}
}

// Head returns an extension's newest revision, or nil when there is none or it is lost.
func (l *Ledger) Head(ctx context.Context, extension string) (*release.Revision, error) {
	releases, err := l.releases(ctx, extension)
	if err != nil || len(releases) == 0 {
		return nil, err
	}
	newest := releases[len(releases)-1]
	if newest.state == release.Superseded || newest.state == release.Failed {
		return nil, nil // What came after it has been deleted.
	}
	if known, ok := l.cache.get(extension, newest); ok {
		return known.head, nil
	}
	head, err := l.read(ctx, extension, newest)
	if head != nil {
		l.cache.putHead(newest, head)
	}
	return head, err
}

// Newest returns the highest number among an extension's revisions, whether or not it can be read, or 0.
func (l *Ledger) Newest(ctx context.Context, extension string) (int, error) {
	releases, err := l.releases(ctx, extension)
	if len(releases) == 0 {
		return 0, err
	}
	return releases[len(releases)-1].number, err
}

// Inventory returns the object inventory of an extension's newest revision, or nil.
// Like Package, it may be called at any time.
func (l *Ledger) Inventory(ctx context.Context, extension string) ([]manifest.Ref, error) {
	releases, err := l.releases(ctx, extension)
	if err != nil || len(releases) == 0 {
		return nil, err
	}
	newest, err := l.read(ctx, extension, releases[len(releases)-1])
	return newest.Inventory(), err
}

// HasMigration reports whether the ledger's namespace has the backup of an extension's move from OLMv0.
func (l *Ledger) HasMigration(ctx context.Context, extension string) (bool, error) {
	list, err := l.index.secrets.List(ctx, metav1.ListOptions{LabelSelector: MigrationLabel + "=" + extension})
	return err == nil && len(list.Items) > 0, err
}

// MigrationLabel marks the Secrets that hold such backups. Its value is the extension's name.
const MigrationLabel = "olmx.dev/migration"

// Revisions returns the revisions that can be read, newest first.
func (l *Ledger) Revisions(ctx context.Context, extension string) ([]*release.Revision, error) {
	releases, err := l.releases(ctx, extension)
	if err != nil {
		return nil, err
	}
	var history []*release.Revision
	for _, e := range slices.Backward(releases) {
		rev, err := l.read(ctx, extension, e)
		if err != nil {
			return nil, err
		}
		if rev != nil {
			history = append(history, rev)
		}
	}
	return history, nil
}

// Package returns the package of an extension's newest revision, or "". Unlike the other methods, it may be called
// while that extension is being written.
func (l *Ledger) Package(ctx context.Context, extension string) (string, error) {
	releases, err := l.releases(ctx, extension)
	if err != nil || len(releases) == 0 {
		return "", err
	}
	stored, err := l.readRelease(ctx, extension, releases[len(releases)-1])
	if stored == nil || stored.Chart == nil {
		return "", err
	}
	return stored.Chart.Name(), nil
}

// StoredBundles returns the release.BundleID of each bundle that is stored whole, and of each that has been healthy.
func (l *Ledger) StoredBundles(ctx context.Context, extension string) (stored, healthy []string, _ error) {
	entries, err := l.index.entries(ctx, extension)
	for _, e := range entries {
		if e.secret == partName(extension, e.blob, 0) {
			stored = append(stored, e.blob)
		}
		if e.number > 0 && (e.state == release.Deployed || e.state == release.Superseded) {
			healthy = append(healthy, e.bundle)
		}
	}
	return stored, healthy, err
}

// Bundle returns the stored bundle with this digest, or nil.
func (l *Ledger) Bundle(ctx context.Context, extension, digest string) (render.Source, error) {
	id := release.BundleID(digest)
	entries, err := l.index.entries(ctx, extension)
	i := slices.IndexFunc(entries, func(e entry) bool { return e.secret == partName(extension, id, 0) })
	if i < 0 {
		return nil, err
	}
	if known, ok := l.cache.get(extension, entries[i]); ok {
		return known.bundle, nil
	}
	data, err := l.getBlob(ctx, extension, id)
	if errors.Is(err, errNoBlob) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	decoded, err := expand.Decode(data)
	if err == nil {
		l.cache.putBundle(extension, entries[i], decoded, len(data))
	}
	return decoded, err
}

// Deleted tells the ledger that one of its Secrets has gone. If that was someone else's doing, it returns the
// extension that is affected.
func (l *Ledger) Deleted(secret string) (string, bool) {
	if secret == keySecret {
		l.key.mu.Lock()
		defer l.key.mu.Unlock()
		l.key.stored = false
	}
	if strings.HasPrefix(secret, movePrefix) {
		l.moves.invalidate()
	}
	if extension, ok := strings.CutPrefix(secret, AuthoritySecret("")); ok {
		return extension, true
	}
	extension, ok := l.index.extensionOf(secret)
	if ok {
		l.forget(extension)
	}
	return extension, ok
}

// forget drops what is cached of an extension, so that the next call reads the cluster.
func (l *Ledger) forget(extension string) {
	l.index.invalidate(extension)
	l.cache.drop(extension)
}

func (l *Ledger) releases(ctx context.Context, extension string) ([]entry, error) {
	entries, err := l.index.entries(ctx, extension)
	return slices.DeleteFunc(entries, func(e entry) bool { return e.number == 0 }), err
}

// read returns nil for a revision that is missing or damaged: the ledger is rebuilt rather than left to block.
func (l *Ledger) read(ctx context.Context, extension string, e entry) (*release.Revision, error) {
	stored, err := l.readRelease(ctx, extension, e)
	if stored == nil {
		return nil, err
	}
	var spilled []byte
	if e.spilled != "" {
		spilled, err = l.getBlob(ctx, extension, e.spilled)
		if errors.Is(err, errNoBlob) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	rev, err := fromHelm(stored, spilled)
	switch {
	case errors.Is(err, errNewerFormat):
		return nil, fmt.Errorf("read revision %d: %w", e.number, err)
	case err != nil:
		return nil, nil //nolint:nilerr // Damaged, which counts as missing.
	}
	return rev, nil
}

func (l *Ledger) readRelease(ctx context.Context, extension string, e entry) (_ *helm.Release, err error) {
	secret, ok := l.cache.getSecret(extension, e)
	if !ok {
		secret, err = l.secrets.Get(ctx, e.secret, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the ledger: %w", err)
	}
	return fromSecret(secret), nil
}

// Extensions returns the names of those that have revisions.
func (l *Ledger) Extensions(ctx context.Context) ([]string, error) {
	list, err := l.index.secrets.List(ctx, metav1.ListOptions{LabelSelector: ExtensionLabel + "," + bundleLabel})
	if err != nil {
		return nil, fmt.Errorf("list the ledger: %w", err)
	}
	names := sets.New[string]()
	for _, secret := range list.Items {
		names.Insert(secret.Labels[ExtensionLabel])
	}
	return sets.List(names), nil
}

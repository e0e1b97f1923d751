package release

import (
	"context"
	"errors"
	"fmt"
	"slices"

	helm "helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"olmx.dev/olmx/internal/cluster/kube"
)

// Ledger stores revisions in the controller's namespace. It assumes that it is their only writer. Calls for different
// extensions may run at once.
type Ledger struct {
	namespace string
	secrets   corev1client.SecretInterface
	index     index
	heads     *heads
}

// NewLedger returns the ledger in a namespace.
func NewLedger(client *kube.Client, namespace string) *Ledger {
	return &Ledger{
		namespace: namespace,
		secrets:   client.Typed.CoreV1().Secrets(namespace),
		index:     index{secrets: client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace)},
		heads:     newHeads(),
	}
}

// Head returns an extension's newest revision, or nil when there is none or it is lost.
func (l *Ledger) Head(ctx context.Context, extension string) (*Revision, error) {
	if head, ok := l.heads.get(extension); ok {
		return head, nil
	}
	releases, err := l.releases(ctx, extension)
	if err != nil || len(releases) == 0 {
		return nil, err
	}
	newest := releases[len(releases)-1]
	if newest.state == Superseded || newest.state == Failed {
		return nil, nil // What came after it has been deleted.
	}
	head, err := l.read(ctx, extension, newest)
	if head != nil {
		l.heads.put(head)
	}
	return head, err
}

// History returns the revisions that can be read, newest first.
func (l *Ledger) History(ctx context.Context, extension string) ([]*Revision, error) {
	releases, err := l.releases(ctx, extension)
	if err != nil {
		return nil, err
	}
	var history []*Revision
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
	release, err := l.readRelease(ctx, releases[len(releases)-1])
	if release == nil || release.Chart == nil {
		return "", err
	}
	return release.Chart.Name(), nil
}

// HasBundle reports whether the bundle with this digest is stored. When the ledger cannot be read, it is not.
func (l *Ledger) HasBundle(ctx context.Context, extension, digest string) bool {
	entries, _ := l.index.entries(ctx, extension)
	name := partName(extension, bundleID(digest), 0)
	return slices.ContainsFunc(entries, func(e entry) bool { return e.secret == name })
}

// Bundle returns the stored bundle with this digest, or nil.
func (l *Ledger) Bundle(ctx context.Context, extension, digest string) ([]byte, error) {
	data, err := l.getBlob(ctx, extension, bundleID(digest))
	if errors.Is(err, errNoBlob) {
		return nil, nil
	}
	return data, err
}

// Deleted tells the ledger that one of its Secrets has gone. If that was someone else's doing, it returns the
// extension that is affected.
func (l *Ledger) Deleted(secret string) (string, bool) {
	extension, ok := l.index.extensionOf(secret)
	if ok {
		l.Forget(extension)
	}
	return extension, ok
}

// Forget drops what is cached of an extension, so that the next call reads the cluster.
func (l *Ledger) Forget(extension string) {
	l.index.doubt(extension)
	l.heads.drop(extension)
}

func bundleID(digest string) string { return blobID("bundle", []byte(digest)) }

func (l *Ledger) releases(ctx context.Context, extension string) ([]entry, error) {
	entries, err := l.index.entries(ctx, extension)
	return slices.DeleteFunc(entries, func(e entry) bool { return e.number == 0 }), err
}

// read returns nil for a revision that is missing or damaged: the ledger is rebuilt rather than left to block.
func (l *Ledger) read(ctx context.Context, extension string, e entry) (*Revision, error) {
	release, err := l.readRelease(ctx, e)
	if release == nil {
		return nil, err
	}
	var spilled []byte
	if e.spilled != "" {
		if spilled, err = l.getBlob(ctx, extension, e.spilled); errors.Is(err, errNoBlob) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	rev, err := fromHelm(release, spilled)
	switch {
	case errors.Is(err, errNewerFormat):
		return nil, fmt.Errorf("read revision %d: %w", e.number, err)
	case err != nil:
		return nil, nil //nolint:nilerr // Damaged, which counts as missing.
	}
	return rev, nil
}

func (l *Ledger) readRelease(ctx context.Context, e entry) (*helm.Release, error) {
	secret, err := l.secrets.Get(ctx, e.secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the ledger: %w", err)
	}
	// Helm's Get panics on a Secret that it cannot decode, where its List leaves it out.
	releases, err := driver.NewSecrets(oneSecret{secret: secret}).List(func(*helm.Release) bool { return true })
	if err != nil || len(releases) == 0 {
		return nil, err
	}
	return releases[0], nil
}

// oneSecret lets Helm decode a Secret that is at hand.
type oneSecret struct {
	corev1client.SecretInterface
	secret *corev1.Secret
}

func (s oneSecret) List(context.Context, metav1.ListOptions) (*corev1.SecretList, error) {
	return &corev1.SecretList{Items: []corev1.Secret{*s.secret}}, nil
}

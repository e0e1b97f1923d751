package release

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	helm "helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
)

// The labels on the ledger's Secrets. With them, nothing needs decoding to find the head or to collect garbage.
const (
	// ExtensionLabel is on all of them.
	ExtensionLabel = "olmx.dev/extension"
	blobLabel      = "olmx.dev/blob"        // on each part of a blob: its ID
	bundleLabel    = "olmx.dev/bundle-blob" // on a release: the blob with its bundle
	spillLabel     = "olmx.dev/spill-blob"  // on a release: the blob with what did not fit
)

// entry is one Secret of the ledger: a release, or a part of a blob.
type entry struct {
	secret                string
	number                int // 0 for a part of a blob
	state                 State
	blob, bundle, spilled string
}

func entryOf(secret string, labels map[string]string) entry {
	number, _ := strconv.Atoi(labels["version"])
	return entry{
		secret: secret, number: number, state: stateOf(helm.Status(labels["status"])),
		blob: labels[blobLabel], bundle: labels[bundleLabel], spilled: labels[spillLabel],
	}
}

// index knows the ledger's Secrets. It lists them once, and after that follows the ledger's own writes: a list for each
// extension would take quadratic time.
type index struct {
	secrets metadata.ResourceInterface

	mu         sync.Mutex
	extensions map[string]map[string]entry // nil until listed
	doubtful   map[string]bool             // extensions to list again
}

// entries returns an extension's Secrets in the order that is safe to delete them in: each blob from its first part,
// so that none looks whole that is not, and then the releases from the oldest.
func (x *index) entries(ctx context.Context, extension string) ([]entry, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.extensions == nil || x.doubtful[extension] {
		if err := x.list(ctx, extension); err != nil {
			return nil, err
		}
	}
	return slices.SortedFunc(maps.Values(x.extensions[extension]), func(a, b entry) int {
		return cmp.Or(a.number-b.number, cmp.Compare(a.secret, b.secret))
	}), nil
}

func (x *index) list(ctx context.Context, extension string) error {
	selector := ExtensionLabel
	if x.extensions != nil {
		selector += "=" + extension
	}
	list, err := x.secrets.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return fmt.Errorf("list the ledger: %w", err)
	}
	if x.extensions == nil {
		x.extensions = map[string]map[string]entry{}
	}
	delete(x.extensions, extension)
	delete(x.doubtful, extension)
	for _, secret := range list.Items {
		x.putLocked(secret.Labels[ExtensionLabel], entryOf(secret.Name, secret.Labels))
	}
	return nil
}

func (x *index) put(extension string, e entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.putLocked(extension, e)
}

func (x *index) putLocked(extension string, e entry) {
	if x.extensions[extension] == nil {
		x.extensions[extension] = map[string]entry{}
	}
	x.extensions[extension][e.secret] = e
}

func (x *index) remove(extension, secret string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if delete(x.extensions[extension], secret); len(x.extensions[extension]) == 0 {
		delete(x.extensions, extension)
	}
}

func (x *index) doubt(extension string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.doubtful == nil {
		x.doubtful = map[string]bool{}
	}
	x.doubtful[extension] = true
}

func (x *index) extensionOf(secret string) (string, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for extension, entries := range x.extensions {
		if _, ok := entries[secret]; ok {
			return extension, true
		}
	}
	return "", false
}

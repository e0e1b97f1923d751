package extension

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	v1 "olmx.dev/olmx/api/v1"
)

// lastWrites remembers, for each extension, the newest resource version that the controller has written over.
type lastWrites struct {
	mu       sync.Mutex
	outdated map[string]string
}

func (w *lastWrites) note(before *v1.ClusterExtension) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.outdated == nil {
		w.outdated = map[string]string{}
	}
	w.outdated[before.Name] = before.ResourceVersion
}

// isAhead reports whether the controller has written to the extension since the cache saw it.
func (w *lastWrites) isAhead(cached *v1.ClusterExtension) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	order, err := resourceversion.CompareResourceVersion(cached.ResourceVersion, w.outdated[cached.Name])
	return err == nil && order <= 0
}

func (w *lastWrites) forget(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.outdated, name)
}

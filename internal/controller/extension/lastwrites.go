package extension

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
)

// lastWrites holds each extension as the controller's last write has left it, until the cache has caught up.
type lastWrites struct{ byName sync.Map }

func (w *lastWrites) note(written *v1.ClusterExtension) {
	w.byName.Store(written.Name, written.DeepCopy())
}

// get returns nil if the cache has caught up. Call it before reading the cache, which may catch up in between.
func (w *lastWrites) get(name string) *v1.ClusterExtension {
	last, _ := w.byName.Load(name)
	written, _ := last.(*v1.ClusterExtension)
	return written
}

// observe drops the write that the cache now has.
func (w *lastWrites) observe(cached client.Object) {
	if written := w.get(cached.GetName()); written != nil && !isOlder(cached, written) {
		w.byName.CompareAndDelete(written.Name, written)
	}
}

func (w *lastWrites) forget(name string) { w.byName.Delete(name) }

func isOlder(a, b client.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err == nil && order < 0
}

package extension

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/plan"
)

const (
	// servedPatience is how long wakeOnceServed waits. After that a reconcile finds out whether something is wrong.
	servedPatience = 10 * time.Second
	// discoveryLag is about how long discovery takes to follow a CRD.
	discoveryLag = 10 * time.Millisecond
)

// establishing follows the API server while it establishes CRDs. It does so one by one, and asking only slows it down.
type establishing struct {
	ctx    context.Context
	client *kube.Client
	wake   func(extension string)

	waiting    sync.Map // by extension
	changes    sync.Map // a chan struct{} by the name of a CRD
	lastChange atomic.Int64
}

func (e *establishing) changed(crd string) {
	e.lastChange.Store(time.Now().UnixNano())
	if changes, ok := e.changes.Load(crd); ok {
		select {
		case changes.(chan struct{}) <- struct{}{}:
		default:
		}
	}
}

// isBusy reports whether the API server has just been at work on some CRD.
func (e *establishing) isBusy() bool { return time.Since(time.Unix(0, e.lastChange.Load())) < settling }

// wakeOnceServed asks discovery for the CRDs that an extension waits for, which is far cheaper than a reconcile.
// It reports false if the extension waits for anything else.
func (e *establishing) wakeOnceServed(extension string, waiting []plan.Wait) bool {
	if slices.ContainsFunc(waiting, func(w plan.Wait) bool { return w.API.Empty() }) {
		return false
	}
	if _, already := e.waiting.LoadOrStore(extension, true); already {
		return true
	}
	go func() {
		ctx, stop := context.WithTimeout(e.ctx, servedPatience)
		defer stop()
		for _, crd := range slices.Backward(waiting) { // Once the last is served, the others mostly are.
			e.awaitServed(ctx, crd)
		}
		e.waiting.Delete(extension)
		e.wake(extension)
	}()
	return true
}

// awaitServed asks soon after each change of the CRD, and otherwise less and less often.
func (e *establishing) awaitServed(ctx context.Context, crd plan.Wait) {
	changes := make(chan struct{}, 1)
	e.changes.Store(crd.Name, changes)
	defer e.changes.CompareAndDelete(crd.Name, changes)
	for delay := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-changes:
			delay = discoveryLag
		case <-time.After(delay):
			resource, _ := e.client.Resource(ctx, crd.API) // An error is a no.
			if resource.GroupResource().String() == crd.Name {
				return
			}
			delay = 3*delay + discoveryLag
		}
	}
}

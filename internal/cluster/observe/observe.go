// Package observe reads the cluster into the snapshot that a plan is made from, and watches it for changes.
package observe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/crd"
	"olmx.dev/olmx/internal/plan/live"
)

// Observer reads one cluster. Calls for different extensions may run at once.
type Observer struct {
	Client *kube.Client
	Reader Reader
	Ledger *ledger.Ledger
}

// Read returns all that plan.Make needs: first metadata, and then the objects that it shows to matter.
func (o *Observer) Read(ctx context.Context, desired *plan.Desired, now time.Time) (*plan.Snapshot, error) {
	r := &reading{Observer: o, extension: desired.Extension.Name, seen: &plan.Snapshot{
		APIs: map[schema.GroupVersionKind]bool{}, Objects: map[manifest.ID]*live.Object{},
		Resources: map[string]plan.Resources{}, Dependents: map[types.UID][]manifest.Ref{},
	}}
	if err := r.read(ctx, plan.Needs(desired)); err != nil {
		return nil, err
	}
	details, err := plan.Details(desired, r.seen, now)
	if err != nil {
		return nil, err
	}
	return r.seen, r.read(ctx, details)
}

// reading fills one snapshot.
type reading struct {
	*Observer
	extension string
	mu        sync.Mutex
	seen      *plan.Snapshot
}

func (r *reading) read(ctx context.Context, reads plan.Reads) error {
	if err := r.readAPIs(ctx, reads); err != nil {
		return err
	}
	err := cmp.Or(
		kube.ForEach(reads.Metadata, func(ref manifest.Ref) error { return r.readObject(ctx, ref, r.Reader.Get) }),
		kube.ForEach(reads.Objects, func(ref manifest.Ref) error { return r.readObject(ctx, ref, r.Reader.GetWhole) }),
		kube.ForEach(reads.Resources, func(ref manifest.Ref) error { return r.readResources(ctx, ref) }),
		kube.ForEach(reads.Dependents, func(obj *live.Object) error { return r.readDependents(ctx, obj) }),
	)
	if err == nil && reads.Keys {
		r.seen.HashKey, err = r.Ledger.HashKey(ctx)
	}
	if err == nil && reads.Authority {
		r.seen.Authority, err = r.Ledger.Authority(ctx, ledger.AuthoritySecret(r.extension))
	}
	if err == nil && reads.Webhooks {
		err = r.readWebhooks(ctx)
	}
	if err == nil && reads.Nodes {
		err = r.countNodes(ctx)
	}
	if err == nil && len(reads.Requires.Packages) > 0 {
		r.seen.Packages, err = r.readPackages(ctx, reads.Requires.Packages)
	}
	if err == nil && reads.Requires.MinKubeVersion != "" {
		err = r.readVersion()
	}
	return err
}

func (r *reading) readAPIs(ctx context.Context, reads plan.Reads) error {
	kinds := sets.New(reads.Requires.APIs...)
	for _, ref := range slices.Concat(reads.Metadata, reads.Objects) {
		kinds.Insert(ref.GroupVersionKind())
	}
	for kind := range kinds {
		if resource, err := r.Client.Resource(ctx, kind); err == nil {
			r.seen.APIs[kind] = resource.Namespaced
		} else if !errors.Is(err, kube.ErrNotServed) {
			return err
		}
	}
	return nil
}

func (r *reading) readObject(ctx context.Context, ref manifest.Ref, get func(context.Context, manifest.Ref) (*live.Object, error)) error {
	if _, served := r.seen.APIs[ref.GroupVersionKind()]; !served {
		return nil
	}
	obj, err := get(ctx, ref)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen.Put(ref, obj)
	return err
}

// readResources leaves a failure to list them in the snapshot: a dead conversion webhook is a state to plan for.
func (r *reading) readResources(ctx context.Context, ref manifest.Ref) error {
	var definition crd.Definition
	if obj := r.seen.Get(ref); obj == nil || obj.Into(&definition) != nil {
		return nil
	}
	exist, err := HasResources(ctx, r.Client, &definition)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen.Resources[ref.Name] = plan.Resources{Exist: exist, Err: err}
	return nil
}

// HasResources reports whether deleting a CRD could delete data. When that cannot be known, it could.
func HasResources(ctx context.Context, client *kube.Client, d *crd.Definition) (bool, error) {
	if !d.Established() || d.ReadVersion() == "" {
		return d.Established(), nil
	}
	for _, err := range kube.List[metav1.PartialObjectMetadata](ctx, client, kube.Query{Resource: d.Resource(d.ReadVersion()), PageSize: 1}) {
		return true, err
	}
	return false, nil
}

func (r *reading) readDependents(ctx context.Context, workload *live.Object) error {
	selector := metav1.FormatLabelSelector(workload.Workload.Selector)
	for _, kind := range plan.DependentKinds[workload.Kind] {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		items, err := kube.All[metav1.PartialObjectMetadata](ctx, r.Client, kube.Query{Resource: resource, Namespace: workload.Namespace, LabelSelector: selector})
		if err != nil {
			return err
		}
		r.mu.Lock()
		for _, item := range items {
			if owner := metav1.GetControllerOf(item); owner != nil && owner.UID == workload.UID {
				ref := manifest.Ref{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: item.Namespace, Name: item.Name}
				r.seen.Dependents[workload.UID] = append(r.seen.Dependents[workload.UID], ref)
			}
		}
		r.mu.Unlock()
	}
	return nil
}

func (r *reading) readWebhooks(ctx context.Context) error {
	for _, kind := range []schema.GroupKind{manifest.MutatingWebhooks, manifest.ValidatingWebhooks} {
		resource, _ := meta.UnsafeGuessKindToResource(kind.WithVersion("v1"))
		items, err := kube.All[json.RawMessage](ctx, r.Client, kube.Query{Resource: resource, LabelSelector: labels.Set(manifest.OwnerLabels(r.extension)).String()})
		if err != nil {
			return err
		}
		for _, item := range items {
			obj, err := live.Parse(manifest.Ref{APIVersion: resource.GroupVersion().String(), Kind: kind.Kind}, *item)
			if err != nil {
				return err
			}
			if obj.JSON = *item; r.seen.Get(obj.Ref) == nil {
				r.seen.Put(obj.Ref, obj)
			}
		}
	}
	return nil
}

func (r *reading) countNodes(ctx context.Context) error {
	for _, err := range kube.List[metav1.PartialObjectMetadata](ctx, r.Client, kube.Query{Resource: corev1.SchemeGroupVersion.WithResource("nodes")}) {
		if err != nil {
			return err
		}
		r.seen.Nodes++
	}
	return nil
}

func (r *reading) readVersion() error {
	info, err := r.Client.Typed.Discovery().ServerVersion()
	if err != nil {
		return fmt.Errorf("read the cluster's version: %w", err)
	}
	r.seen.ServerVersion = info.GitVersion
	return nil
}

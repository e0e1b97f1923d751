package apply

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

func (r *run) writeAll(ctx context.Context, changes []Change) error {
	return forEach(changes, func(change Change) error {
		current, err := r.write(ctx, change)
		if current != nil && current.Workload != nil && current.Workload.Waiting != "" {
			r.wait(Wait{Ref: current.Ref, Reason: current.Workload.Waiting, Workload: current})
		}
		return err
	})
}

// write carries out one change. It returns the object as it is afterwards, or nil if it is on its way out.
func (r *run) write(ctx context.Context, change Change) (*live.Object, error) {
	switch change.Action {
	case Keep:
		return change.Live, nil
	case Await:
		r.wait(Wait{Ref: change.Object.Ref, Reason: "being deleted"})
		return nil, nil
	case Share:
		return change.Live, r.patchMetadata(ctx, change.Object.Ref, metadataPatch{
			ResourceVersion: change.Live.ResourceVersion,
			Annotations:     set(map[string]string{live.SharerAnnotationPrefix + r.owner.Extension: r.owner.Package}),
		})
	case Replace:
		if change.Exclusive {
			return r.replace(ctx, change, metav1.DeletePropagationForeground)
		}
		return r.replace(ctx, change, metav1.DeletePropagationOrphan) // The old pods serve until the new ones are ready.
	case Create:
		return r.send(ctx, change.Object, nil)
	}

	if err := r.prepareUpdate(ctx, change); err != nil {
		return nil, err
	}
	current, err := r.send(ctx, change.Object, change.Live)
	if !IsImmutable(err) {
		return current, err
	}
	if err := r.CheckReplaceable(ctx, change, err); err != nil {
		return nil, err
	}
	return r.replace(ctx, change, metav1.DeletePropagationBackground)
}

func (r *run) send(ctx context.Context, obj manifest.Object, current *live.Object) (*live.Object, error) {
	opts := kube.ApplyOptions{MetadataOnly: !obj.IsWorkload()}
	if current != nil {
		opts.UID = current.UID
	}
	applied, err := r.Client.Apply(ctx, obj, opts)
	if err != nil {
		return nil, err
	}
	written, err := live.Parse(obj.Ref, applied.JSON)
	if err != nil {
		return nil, err
	}
	r.Reader.Wrote(written)
	// With a new stamp it is olmx that wants a change, for a certificate or a content hash.
	if r.repairing && (current == nil || current.Stamp == "" || current.Stamp == written.Stamp) {
		r.note(&r.Repaired, obj.Ref)
	}
	return written, nil
}

// prepareUpdate does what an apply alone cannot.
func (r *run) prepareUpdate(ctx context.Context, change Change) (err error) {
	switch {
	case change.Object.Is(manifest.CRD):
		err = r.prepareCRD(ctx, change.Object)
	case change.TurnsToRecreate():
		// No manager owns the defaulted rollingUpdate, so no apply removes it, and Recreate is refused beside it.
		strategy := map[string]*string{"type": new("Recreate"), "rollingUpdate": nil}
		err = r.Client.MergePatch(ctx, change.Object.Ref, map[string]map[string]map[string]*string{"spec": {"strategy": strategy}})
	}
	if err == nil && (change.Action == Adopt || change.Live.Patched || change.TurnsToRecreate()) {
		err = r.takeOver(ctx, change)
	}
	return err
}

func (r *run) prepareCRD(ctx context.Context, obj manifest.Object) error {
	current, err := crd.Get(ctx, r.Client, obj.Name)
	if current == nil {
		return err
	}
	next, err := crd.Parse(obj)
	if err != nil {
		return err
	}
	return current.PrepareFor(ctx, r.Client, next)
}

// TurnsToRecreate reports whether a Deployment's strategy changes from RollingUpdate to Recreate.
func (c Change) TurnsToRecreate() bool {
	return c.Live != nil && c.Object.Is(manifest.Deployment) && c.Live.Workload.Rolling && c.Object.Get("spec.strategy.type").Str == "Recreate"
}

func (r *run) replace(ctx context.Context, change Change, dependents metav1.DeletionPropagation) (*live.Object, error) {
	if err := r.Client.Delete(ctx, change.Object.Ref, change.Live.Only(), dependents); err != nil {
		return nil, err
	}
	switch lingering, err := r.direct().Get(ctx, change.Object.Ref); {
	case err != nil:
		return nil, err
	case lingering != nil:
		r.Reader.Wrote(lingering)
		r.wait(Wait{Ref: change.Object.Ref, Reason: "being replaced"})
		return nil, nil
	}
	return r.send(ctx, change.Object, nil)
}

// IsImmutable reports whether the server refused an update because a field can never change.
// It has no machine-readable way to say so.
func IsImmutable(err error) bool {
	return apierrors.IsInvalid(err) && slices.ContainsFunc(
		[]string{"is immutable", "cannot change roleRef", "may not change once set", "may not be changed"},
		func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// CheckReplaceable returns nil if deleting an object and making it anew loses nothing. cause is the server's refusal.
func (a *Applier) CheckReplaceable(ctx context.Context, change Change, cause error) error {
	ref := change.Object.Ref
	switch {
	case ref.Is(manifest.CRD):
		return Blocked("%w; a CRD is never replaced, since that deletes its resources", cause)
	case ref.IsWorkload():
		return cause // Its one immutable field is the selector, which the plan has dealt with.
	case !ref.Is(manifest.Secret, manifest.ConfigMap):
		return nil
	}
	var current corev1.ConfigMap // Only the keys matter, and a Secret's base64 reads as text.
	if _, err := a.Client.Get(ctx, ref, &current); err != nil {
		return errors.Join(cause, err)
	}
	var foreign []string
	for key := range current.Data {
		if !change.Live.Fields.Has("data", key) {
			foreign = append(foreign, key)
		}
	}
	for key := range current.BinaryData {
		if !change.Live.Fields.Has("binaryData", key) {
			foreign = append(foreign, key)
		}
	}
	if len(foreign) == 0 {
		return nil
	}
	slices.Sort(foreign)
	return Blocked("%s must be replaced, since an immutable field changes, but others have written the keys %s into it; "+
		"save them and delete it", ref, strings.Join(foreign, ", "))
}

package install

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/format/gzipped"
	"olmx.dev/olmx/internal/format/manifest"
)

const (
	// SavedLabel marks the Secrets in which an uninstall saves olmx's resources, one in each. Its value is the format.
	SavedLabel  = "olmx.dev/saved"
	savedFormat = "1"
	savedKey    = "manifest.json.gz"
)

// resourceKinds are in the order of a restore. A set comes after its modules, so that they keep their annotations.
func (o Options) resourceKinds() []schema.GroupVersionKind {
	return []schema.GroupVersionKind{
		v1alpha1.GroupVersion.WithKind(v1alpha1.ClusterExtensionPolicyKind),
		o.Identity.GroupVersion().WithKind(manifest.CatalogKind),
		o.Identity.GroupVersion().WithKind(manifest.ExtensionKind),
		v1alpha1.GroupVersion.WithKind(v1alpha1.ClusterExtensionSetKind),
	}
}

// Resources returns the manifests of the cluster's catalogs, extensions and sets, less those that are being deleted.
func (in *Installer) Resources(ctx context.Context) (resources []manifest.Object, _ error) {
	for _, kind := range in.Options.resourceKinds() {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		err := in.Client.List(ctx, &list)
		if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return nil, fmt.Errorf("list the %ss: %w", kind.Kind, err)
		}
		for _, item := range list.Items {
			if item.GetDeletionTimestamp() != nil {
				continue
			}
			item.SetFinalizers(nil)
			obj, err := manifest.From(&item)
			if err != nil {
				return nil, err
			}
			resources = append(resources, obj)
		}
	}
	return resources, nil
}

// saveResources only adds to what is saved, so a second run after an interruption loses nothing.
func (in *Installer) saveResources(ctx context.Context) error {
	resources, err := in.Resources(ctx)
	if len(resources) == 0 {
		return err
	}
	ns := in.Options.namespace()
	if err := in.Client.Create(ctx, namespace(ns)); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("create the namespace %s: %w", ns, err)
	}
	for _, obj := range resources {
		secret := corev1ac.Secret(savedName(obj.Ref), ns).
			WithLabels(map[string]string{SavedLabel: savedFormat}).
			WithData(map[string][]byte{savedKey: gzipped.Pack(obj.JSON())})
		if err := in.Client.Apply(ctx, secret, client.FieldOwner(fieldManager), client.ForceOwnership); err != nil {
			return fmt.Errorf("nothing was removed: save %s: %w", obj.Ref, err)
		}
	}
	in.Report("saved the manifests of %d resources in the Secrets %s/olmx-saved.*", len(resources), ns)
	return nil
}

func savedName(ref manifest.Ref) string {
	name := "olmx-saved." + strings.ToLower(ref.Kind) + "." + ref.Name
	return manifest.Shorten(name, validation.DNS1123SubdomainMaxLength, manifest.HashBytes)
}

// Saved returns what an uninstall has saved and the cluster lacks, in the order of a restore. It deletes the copy of
// each resource that exists again, so that no later restore undoes its removal.
func (in *Installer) Saved(ctx context.Context) (missing []manifest.Object, _ error) {
	var secrets corev1.SecretList
	err := in.Client.List(ctx, &secrets, client.InNamespace(in.Options.namespace()), client.HasLabels{SavedLabel})
	if err != nil {
		return nil, fmt.Errorf("list the saved resources: %w", err)
	}
	for _, secret := range secrets.Items {
		obj, err := in.Options.decodeSaved(&secret)
		if err != nil {
			return nil, fmt.Errorf("read the Secret %s/%s: %w", secret.Namespace, secret.Name, err)
		}
		err = in.Client.Get(ctx, client.ObjectKey{Name: obj.Name}, stub(obj.Ref))
		if apierrors.IsNotFound(err) {
			missing = append(missing, obj)
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", obj.Ref, err)
		}
		if err := in.deleteSaved(ctx, obj.Ref); err != nil {
			return nil, err
		}
	}
	kinds := in.Options.resourceKinds()
	slices.SortStableFunc(missing, func(a, b manifest.Object) int {
		return cmp.Or(
			slices.Index(kinds, a.GroupVersionKind())-slices.Index(kinds, b.GroupVersionKind()),
			// A dependency that arrives before its dependent would look unneeded.
			cmp.Compare(a.Labels[v1.DependencyLabel], b.Labels[v1.DependencyLabel]),
		)
	})
	return missing, nil
}

func (o Options) decodeSaved(secret *corev1.Secret) (obj manifest.Object, _ error) {
	if format := secret.Labels[SavedLabel]; format != savedFormat {
		return obj, fmt.Errorf("it has format %q, which this olmx cannot read", format)
	}
	data, err := gzipped.Unpack(bytes.NewReader(secret.Data[savedKey]))
	if err != nil {
		return obj, err
	}
	if err := json.Unmarshal(data, &obj); err != nil {
		return obj, err
	}
	obj = o.Identity.Serve(obj) // The new install may serve the other group.
	if !slices.Contains(o.resourceKinds(), obj.GroupVersionKind()) {
		return obj, fmt.Errorf("%s is none of olmx's resources", obj.Ref)
	}
	return obj, nil
}

// Restore creates what Saved returns. A resource that is refused stays saved, and the others go on.
func (in *Installer) Restore(ctx context.Context) error {
	saved, err := in.Saved(ctx)
	errs := []error{err}
	for _, obj := range saved {
		errs = append(errs, in.restore(ctx, obj))
	}
	return errors.Join(errs...)
}

func (in *Installer) restore(ctx context.Context, obj manifest.Object) error {
	var resource unstructured.Unstructured
	if err := resource.UnmarshalJSON(obj.JSON()); err != nil {
		return err
	}
	err := in.Client.Create(ctx, &resource, client.FieldOwner(fieldManager))
	if client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("restore %s: %w", obj.Ref, err)
	}
	in.Report("restored %s", obj.Ref)
	return in.deleteSaved(ctx, obj.Ref)
}

func (in *Installer) deleteSaved(ctx context.Context, ref manifest.Ref) error {
	return in.delete(ctx, manifest.Ref{
		APIVersion: "v1", Kind: manifest.Secret.Kind, Namespace: in.Options.namespace(), Name: savedName(ref),
	})
}

// Package crd looks after users' data while the definition of its kind changes or goes.
package crd

import (
	"context"
	"fmt"
	"iter"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// Definition is a CustomResourceDefinition.
type Definition struct {
	apiextensionsv1.CustomResourceDefinition
}

// Ref returns the reference to the CRD of this name.
func Ref(name string) manifest.Ref {
	return manifest.Ref{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: manifest.CRD.Kind, Name: name}
}

// Get reads a CRD from the cluster, and returns nil when there is none.
func Get(ctx context.Context, client *kube.Client, name string) (*Definition, error) {
	var d Definition
	if found, err := client.Get(ctx, Ref(name), &d); !found {
		return nil, err
	}
	return &d, nil
}

// Parse decodes a rendered CRD.
func Parse(obj manifest.Object) (*Definition, error) {
	var d Definition
	if err := obj.Into(&d); err != nil {
		return nil, err
	}
	return &d, nil
}

// Version returns the named version, or nil.
func (d *Definition) Version(name string) *apiextensionsv1.CustomResourceDefinitionVersion {
	for i := range d.Spec.Versions {
		if d.Spec.Versions[i].Name == name {
			return &d.Spec.Versions[i]
		}
	}
	return nil
}

// StorageVersion returns the version in which resources are written.
func (d *Definition) StorageVersion() string {
	for _, version := range d.Spec.Versions {
		if version.Storage {
			return version.Name
		}
	}
	return ""
}

// ConvertsByWebhook reports whether resources cannot change their version without the operator.
func (d *Definition) ConvertsByWebhook() bool {
	return d.Spec.Conversion != nil && d.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// ReadVersion returns the served version that needs the least conversion, or "" if none is served.
func (d *Definition) ReadVersion() string {
	var served string
	for _, version := range d.Spec.Versions {
		if version.Served && (version.Storage || served == "") {
			served = version.Name
		}
	}
	return served
}

// Resource returns where the resources are served in a version.
func (d *Definition) Resource(version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: d.Spec.Group, Version: version, Resource: d.Spec.Names.Plural}
}

// HasResources reports whether deleting the CRD could delete data. When in doubt, it could.
func (d *Definition) HasResources(ctx context.Context, client *kube.Client) (bool, error) {
	if !d.established() {
		return false, nil
	}
	if d.ReadVersion() == "" {
		return true, nil
	}
	for _, err := range d.resources(ctx, client, 1) {
		return true, err
	}
	return false, nil
}

// DeleteResources asks for every resource to be deleted, and returns those that it found.
func (d *Definition) DeleteResources(ctx context.Context, client *kube.Client) (found []manifest.Ref, err error) {
	if !d.established() || d.ReadVersion() == "" {
		return nil, nil
	}
	for resource, err := range d.resources(ctx, client, 0) {
		if err != nil {
			return nil, err
		}
		ref := d.refTo(resource)
		if resource.DeletionTimestamp == nil {
			if err := client.Delete(ctx, ref, metav1.Preconditions{UID: &resource.UID}, metav1.DeletePropagationBackground); err != nil {
				return nil, err
			}
		}
		found = append(found, ref)
	}
	return found, nil
}

func (d *Definition) resources(ctx context.Context, client *kube.Client, pageSize int) iter.Seq2[*metav1.PartialObjectMetadata, error] {
	return kube.List[metav1.PartialObjectMetadata](ctx, client, kube.Query{Resource: d.Resource(d.ReadVersion()), PageSize: pageSize})
}

func (d *Definition) refTo(resource *metav1.PartialObjectMetadata) manifest.Ref {
	return manifest.Ref{
		APIVersion: d.Spec.Group + "/" + d.ReadVersion(), Kind: d.Spec.Names.Kind,
		Namespace: resource.Namespace, Name: resource.Name,
	}
}

// established reports whether the CRD has ever been served: the server never takes that condition back.
func (d *Definition) established() bool {
	for _, condition := range d.Status.Conditions {
		if condition.Type == apiextensionsv1.Established {
			return condition.Status == apiextensionsv1.ConditionTrue
		}
	}
	return false
}

// NameConflict returns the server's reason for not serving the CRD, or "".
func (d *Definition) NameConflict() string {
	for _, condition := range d.Status.Conditions {
		if condition.Type == apiextensionsv1.NamesAccepted && condition.Status == apiextensionsv1.ConditionFalse {
			return fmt.Sprintf("%s: %s", condition.Reason, condition.Message)
		}
	}
	return ""
}

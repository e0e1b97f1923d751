// Package live knows what is on the cluster: who owns an object, whether it is as olmx left it, and whether its pods run.
package live

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// The annotations that olmx keeps on installed objects.
const (
	// StampAnnotation is a hash of what olmx last applied.
	StampAnnotation = "olmx.dev/applied"
	// FormerOwnerAnnotation is EXTENSION/PACKAGE on what a removed extension left behind.
	FormerOwnerAnnotation = "olmx.dev/former-owner"
	// SharerAnnotationPrefix, with an extension's name, marks a ClusterRole that this extension needs too.
	SharerAnnotationPrefix = "shared.olmx.dev/"
)

// Object is the little that olmx keeps in memory of an object on the cluster.
type Object struct {
	manifest.Ref
	UID             types.UID
	ResourceVersion string
	Generation      int64
	Deleting        bool

	Owner       string   // the extension in its labels
	Sharers     []string // further extensions that need it
	FormerOwner string
	OLMv0Owner  string // the CSV in its labels or owner references
	Installer   string // who else seems to have made it, for messages
	Controlled  bool   // it has a controller's owner reference

	Stamp  string
	Fields Fields // what olmx has applied and still owns
	// Patched says that olmx owns fields through a plain patch, where no later apply would remove them.
	Patched bool
	// Scaled says that someone else has taken spec.replicas.
	Scaled bool
	// Workload is set for Deployments and DaemonSets.
	Workload *Workload
}

// GetObjectMeta lets an informer store an Object.
func (o *Object) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion}
}

// Only is the precondition that keeps a deletion to this very object.
func (o *Object) Only() metav1.Preconditions { return metav1.Preconditions{UID: &o.UID} }

// FromMetadata summarises an object of the kind that kind names.
func FromMetadata(kind manifest.Ref, meta *metav1.ObjectMeta) *Object {
	obj := &Object{
		Ref:             manifest.Ref{APIVersion: kind.APIVersion, Kind: kind.Kind, Namespace: meta.Namespace, Name: meta.Name},
		UID:             meta.UID,
		ResourceVersion: meta.ResourceVersion,
		Generation:      meta.Generation,
		Deleting:        meta.DeletionTimestamp != nil,
		Owner:           manifest.Owner(meta.Labels),
		FormerOwner:     meta.Annotations[FormerOwnerAnnotation],
		OLMv0Owner:      olmv0Owner(meta),
		Controlled:      metav1.GetControllerOfNoCopy(meta) != nil,
		Stamp:           meta.Annotations[StampAnnotation],
	}
	for key := range meta.Annotations {
		if sharer, ok := strings.CutPrefix(key, SharerAnnotationPrefix); ok {
			obj.Sharers = append(obj.Sharers, sharer)
		}
	}
	slices.Sort(obj.Sharers)

	var othersOwnReplicas bool
	for _, entry := range meta.ManagedFields {
		switch {
		case entry.FieldsV1 == nil || entry.Subresource == "status":
		case IsOwnEntry(entry):
			obj.Fields = Fields(entry.FieldsV1.GetRawString())
		case entry.Manager == kube.FieldManager:
			obj.Patched = Fields(entry.FieldsV1.GetRawString()).Has("spec")
		case kind.Is(manifest.Deployment):
			othersOwnReplicas = othersOwnReplicas || Fields(entry.FieldsV1.GetRawString()).Has("spec", "replicas")
		}
	}
	obj.Scaled = othersOwnReplicas && !obj.Fields.Has("spec", "replicas")
	if obj.Owner == "" {
		obj.Installer = installer(meta)
	}
	return obj
}

// IsOwnEntry reports whether entry lists the fields that olmx applied.
func IsOwnEntry(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == kube.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

func olmv0Owner(meta *metav1.ObjectMeta) string {
	const csv = "ClusterServiceVersion"
	if meta.Labels["olm.owner.kind"] == csv {
		return meta.Labels["olm.owner.namespace"] + "/" + meta.Labels["olm.owner"]
	}
	for _, owner := range meta.OwnerReferences {
		if owner.Kind == csv {
			return meta.Namespace + "/" + owner.Name
		}
	}
	// OLMv0 marks a CRD with this annotation alone, and leaves it there when the CSV goes.
	var installedAlongside string
	for key, value := range meta.Annotations {
		if strings.HasPrefix(key, "operatorframework.io/installed-alongside-") {
			installedAlongside = max(installedAlongside, value)
		}
	}
	return installedAlongside
}

func installer(meta *metav1.ObjectMeta) string {
	if release := meta.Annotations["meta.helm.sh/release-name"]; release != "" {
		return "the Helm release " + meta.Annotations["meta.helm.sh/release-namespace"] + "/" + release
	}
	if owner := metav1.GetControllerOfNoCopy(meta); owner != nil {
		return owner.Kind + " " + owner.Name
	}
	var manager string
	for _, entry := range meta.ManagedFields {
		if entry.Subresource == "" {
			manager = cmp.Or(manager, "the field manager "+entry.Manager)
		}
	}
	return cmp.Or(manager, "someone else")
}

package manifest

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Ref names one object. It is part of stored formats.
type Ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// ID is a Ref without its version: two Refs with one ID are the same object on a cluster.
type ID struct {
	schema.GroupKind
	Namespace, Name string
}

// GroupVersionKind returns the API that r is written in.
func (r Ref) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(r.APIVersion, r.Kind)
}

// GroupKind returns r's kind, whatever its version.
func (r Ref) GroupKind() schema.GroupKind { return r.GroupVersionKind().GroupKind() }

// ID returns the identity of the object that r names.
func (r Ref) ID() ID { return ID{GroupKind: r.GroupKind(), Namespace: r.Namespace, Name: r.Name} }

// String is the form that messages use: "Deployment monitoring/grafana".
func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Compare orders refs by kind, namespace and name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(
		cmp.Compare(r.Kind, other.Kind),
		cmp.Compare(r.Namespace, other.Namespace),
		cmp.Compare(r.Name, other.Name),
		cmp.Compare(r.APIVersion, other.APIVersion),
	)
}

// CRDRef returns the reference to the CRD of this name.
func CRDRef(name string) Ref { return Ref{APIVersion: CRD.Group + "/v1", Kind: CRD.Kind, Name: name} }

// NamespaceRef returns the reference to a Namespace.
func NamespaceRef(name string) Ref { return Ref{APIVersion: "v1", Kind: "Namespace", Name: name} }

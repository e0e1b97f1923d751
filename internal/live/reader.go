package live

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// Reader tells what is on the cluster.
type Reader interface {
	// Get returns nil when the object, or its API, does not exist.
	Get(ctx context.Context, ref manifest.Ref) (*Object, error)
	// Wrote tells the reader of a write, so that it never answers with anything older.
	Wrote(obj *Object)
}

// Direct is the Reader that asks the API server every time.
type Direct struct{ Client *kube.Client }

// Get implements Reader.
func (d Direct) Get(ctx context.Context, ref manifest.Ref) (*Object, error) {
	typed := emptyFor(ref)
	if found, err := d.Client.Get(ctx, ref, typed); !found {
		return nil, err
	}
	return summarise(ref, typed), nil
}

// Wrote implements Reader.
func (Direct) Wrote(*Object) {}

// Parse summarises the server's answer to a write. For a workload that must be the whole object.
func Parse(ref manifest.Ref, data []byte) (*Object, error) {
	typed := emptyFor(ref)
	if err := kjson.Unmarshal(data, typed); err != nil {
		return nil, fmt.Errorf("decode %s: %w", ref, err)
	}
	return summarise(ref, typed), nil
}

// emptyFor returns the type that holds as much of a kind as olmx needs.
func emptyFor(kind manifest.Ref) runtime.Object {
	switch {
	case kind.Is(manifest.Deployment):
		return &appsv1.Deployment{}
	case kind.Is(manifest.DaemonSet):
		return &appsv1.DaemonSet{}
	default:
		return &metav1.PartialObjectMetadata{}
	}
}

func summarise(kind manifest.Ref, typed any) *Object {
	switch typed := typed.(type) {
	case *appsv1.Deployment:
		return fromDeployment(typed)
	case *appsv1.DaemonSet:
		return fromDaemonSet(typed)
	case *metav1.PartialObjectMetadata:
		return FromMetadata(kind, &typed.ObjectMeta)
	default:
		return typed.(*Object) // An informer may transform its own output again.
	}
}

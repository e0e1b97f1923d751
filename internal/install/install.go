package install

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/internal/format/manifest"
)

// ErrForeign matches the refusal to touch what another installation owns.
var ErrForeign = errors.New("belongs to another installation")

// Installer puts olmx on a cluster, and takes it off.
type Installer struct {
	Client  client.Client
	Options Options
	// Report is told of each step.
	Report func(format string, args ...any)
}

// Install installs or upgrades olmx. With force it also replaces another installer's CRDs.
func (in *Installer) Install(ctx context.Context, force bool) error {
	objects, err := Manifests(in.Options)
	if err != nil {
		return err
	}
	if !force {
		if err := in.checkOwnership(ctx, objects); err != nil {
			return err
		}
	}
	// A "kubectl delete" of the manifests can take the controller away before it has let go of the extensions.
	for _, obj := range objects {
		live := stub(obj.Ref)
		if err := in.Client.Get(ctx, client.ObjectKeyFromObject(live), live); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("read %s: %w", obj.Ref, err)
		}
		if live.GetDeletionTimestamp() != nil {
			in.Report("finishing the removal of %s", obj.Ref)
			if err := in.awaitRemoval(ctx, obj.Ref); err != nil {
				return err
			}
		}
	}
	return Apply(ctx, in.Client, objects)
}

func (in *Installer) checkOwnership(ctx context.Context, objects []manifest.Object) error {
	for _, obj := range objects {
		if !obj.Is(manifest.CRD) {
			continue
		}
		live := stub(obj.Ref)
		if err := in.Client.Get(ctx, client.ObjectKeyFromObject(live), live); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("read %s: %w", obj.Ref, err)
		}
		if live.GetUID() != "" && live.GetLabels()[NameLabel] != appName {
			return fmt.Errorf("the CRD %s %w, probably of OLMv1: two controllers would fight over the same objects", obj.Name, ErrForeign)
		}
	}
	var binding rbacv1.ClusterRoleBinding
	if err := in.Client.Get(ctx, client.ObjectKey{Name: ControllerName}, &binding); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read ClusterRoleBinding %s: %w", ControllerName, err)
	}
	if len(binding.Subjects) > 0 && binding.Subjects[0].Namespace != in.Options.namespace() {
		return fmt.Errorf("the ClusterRoleBinding %s %w, in the namespace %s: name that one with --namespace",
			ControllerName, ErrForeign, binding.Subjects[0].Namespace)
	}
	return nil
}

// AwaitRollout returns once every replica of the controller is of the new version and available.
func (in *Installer) AwaitRollout(ctx context.Context) error {
	key := client.ObjectKey{Namespace: in.Options.namespace(), Name: ControllerName}
	err := wait.PollUntilContextCancel(ctx, 4*pollInterval, true, func(ctx context.Context) (bool, error) {
		var d appsv1.Deployment
		if err := in.Client.Get(ctx, key, &d); err != nil {
			return false, err
		}
		want, status := *d.Spec.Replicas, d.Status
		return status.ObservedGeneration >= d.Generation &&
			status.UpdatedReplicas == want && status.Replicas == want && status.AvailableReplicas == want, nil
	})
	if err != nil {
		return fmt.Errorf("the controller is not ready; see \"kubectl -n %s describe pods\": %w", key.Namespace, err)
	}
	return nil
}

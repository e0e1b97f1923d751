package render

import (
	"cmp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/manifest"
)

// addServingPermissions gives a Deployment with a certificate what OLMv0 does. Bundles rely on that without asking for
// it, to check who reads their metrics or calls their API.
func (e *extension) addServingPermissions(set *objectSet, account string, cert Certificate) {
	e.bind(set, "", e.name(account, "auth-delegator"), manifest.ClusterRole.Kind, "system:auth-delegator", account)
	e.bind(set, metav1.NamespaceSystem, e.name(account, "auth-reader"), manifest.Role.Kind, "extension-apiserver-authentication-reader", account)
	e.grant(set, e.Namespace, e.name(cert.Secret, "reader"), []rbacv1.PolicyRule{{
		APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{cert.Secret}, Verbs: []string{"get"},
	}}, account)
}

// MissingServingPermissions returns those that an extension's rendered objects lack. It needs no bundle.
func MissingServingPermissions(name, namespace string, objects []manifest.Object) ([]manifest.Object, error) {
	e, set := &extension{Input: Input{Name: name, Namespace: namespace}}, &objectSet{}
	for _, obj := range objects {
		if !obj.IsWorkload() {
			continue
		}
		pod, cert := obj.Get("spec.template.spec"), certificateOf(obj.Name)
		if pod.Get(`volumes.#(name=="apiservice-cert").secret.secretName`).Str == cert.Secret {
			e.addServingPermissions(set, cmp.Or(pod.Get("serviceAccountName").Str, defaultAccount), cert)
		}
	}
	var missing []manifest.Object
	for _, obj := range set.objects {
		if !slices.ContainsFunc(objects, func(has manifest.Object) bool { return has.Ref == obj.Ref }) {
			missing = append(missing, obj.WithLabels(manifest.OwnerLabels(name)))
		}
	}
	return missing, set.err
}

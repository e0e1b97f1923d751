package render

import (
	"cmp"
	"maps"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"olmx.dev/olmx/internal/format/manifest"
)

func (e *extension) addWebhooks(set *objectSet, workloads []*workload) {
	for _, definition := range e.bundle.CSV.Spec.WebhookDefinitions {
		w := findWorkload(workloads, definition.DeploymentName)
		if definition.Type == v1alpha1.ConversionWebhook {
			e.addConversion(set, definition, w)
			continue
		}
		name := strings.TrimSuffix(definition.GenerateName, "-")
		webhook := admissionv1.MutatingWebhook{
			Name: qualified(name),
			ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{
				Namespace: e.Namespace, Name: serviceName(w.Name), Path: definition.WebhookPath, Port: &definition.ContainerPort,
			}},
			Rules:                   definition.Rules,
			FailurePolicy:           definition.FailurePolicy,
			MatchPolicy:             definition.MatchPolicy,
			NamespaceSelector:       e.watchedSelector(),
			ObjectSelector:          definition.ObjectSelector,
			SideEffects:             definition.SideEffects,
			TimeoutSeconds:          definition.TimeoutSeconds,
			AdmissionReviewVersions: definition.AdmissionReviewVersions,
			MatchConditions:         e.exemptions(definition.Rules, workloads),
		}
		// The two kinds differ in this one field.
		kind := manifest.ValidatingWebhooks
		if definition.Type == v1alpha1.MutatingAdmissionWebhook {
			kind, webhook.ReinvocationPolicy = manifest.MutatingWebhooks, definition.ReinvocationPolicy
		}
		set.add(&admissionv1.MutatingWebhookConfiguration{
			TypeMeta:   typeMeta(kind.Group+"/v1", kind.Kind),
			ObjectMeta: metav1.ObjectMeta{Name: e.name(name), Annotations: e.caAnnotations(w)},
			Webhooks:   []admissionv1.MutatingWebhook{webhook},
		})
	}
}

// qualified returns a name with the three segments that the server demands of a webhook's.
func qualified(name string) string {
	if name = cmp.Or(dnsName(name), "webhook"); strings.Count(name, ".") < 2 {
		return name + ".olmx.dev"
	}
	return name
}

func (e *extension) watchedSelector() *metav1.LabelSelector {
	if len(e.watched) == 0 {
		return nil
	}
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: e.watched},
	}}
}

func (e *extension) addConversion(set *objectSet, definition v1alpha1.WebhookDescription, w *workload) {
	for _, name := range definition.ConversionCRDs {
		crd := set.objects[set.index(manifest.CRD, "", name)].WithAnnotations(nil)
		// Whoever the author asked to inject a CA would overwrite this one.
		maps.DeleteFunc(crd.Annotations, func(key, _ string) bool {
			return strings.HasPrefix(key, injectCA) || key == "service.beta.openshift.io/inject-cabundle"
		})
		set.put(crd.WithAnnotations(e.caAnnotations(w)).With("spec.conversion", fields{
			"strategy": "Webhook",
			"webhook": fields{
				"conversionReviewVersions": definition.AdmissionReviewVersions,
				"clientConfig": fields{"service": fields{
					"namespace": e.Namespace, "name": serviceName(w.Name), "path": ptr.Deref(definition.WebhookPath, "/"), "port": definition.ContainerPort,
				}},
			},
		}))
	}
}

func (e *extension) addAPIServices(set *objectSet, workloads []*workload) {
	for _, api := range e.bundle.CSV.Spec.APIServiceDefinitions.Owned {
		w := findWorkload(workloads, api.DeploymentName)
		service, err := untyped(manifest.Ref{APIVersion: manifest.APIService.Group + "/v1", Kind: manifest.APIService.Kind, Name: api.GetName()}, fields{
			"group":                api.Group,
			"version":              api.Version,
			"groupPriorityMinimum": 2000,
			"versionPriority":      15,
			"service":              fields{"namespace": e.Namespace, "name": serviceName(w.Name), "port": api.ContainerPort},
		})
		set.put(service.WithAnnotations(e.caAnnotations(w)), err)
		e.bind(set, "", e.name(w.account(), "auth-delegator"), manifest.ClusterRole.Kind, "system:auth-delegator", w.account())
		e.bind(set, metav1.NamespaceSystem, e.name(w.account(), "auth-reader"), manifest.Role.Kind, "extension-apiserver-authentication-reader", w.account())
	}
}

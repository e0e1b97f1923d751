package bundle

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"

	"olmx.dev/olmx/internal/format/manifest"
)

const defaultServingPort = 443

func (b *Bundle) hasDeployment(name string) bool {
	return slices.ContainsFunc(b.Deployments(), func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == name })
}

func (l *loader) checkWebhooks(b *Bundle, at place) {
	seen := map[string]bool{}
	converted := map[string]bool{}
	for i := range b.CSV.Spec.WebhookDefinitions {
		w := &b.CSV.Spec.WebhookDefinitions[i]
		key := string(w.Type) + "/" + strings.TrimSuffix(w.GenerateName, "-")
		if seen[key] && (w.GenerateName != "" || w.Type != v1alpha1.ConversionWebhook) {
			l.faultf(at, "two webhooks of the type %s are named %s", w.Type, w.GenerateName)
		}
		seen[key] = true
		if !b.hasDeployment(w.DeploymentName) {
			l.faultf(at, "the webhook %s names the Deployment %q, which the bundle does not have", w.GenerateName, w.DeploymentName)
		}
		if w.ContainerPort == 0 {
			w.ContainerPort = defaultServingPort
		}
		if len(w.AdmissionReviewVersions) == 0 {
			l.warnf(at, "the webhook %s has no admissionReviewVersions (read as v1)", w.GenerateName)
			w.AdmissionReviewVersions = []string{"v1"}
		}
		if w.WebhookPath != nil && !strings.HasPrefix(*w.WebhookPath, "/") {
			w.WebhookPath = new("/" + *w.WebhookPath)
		}
		switch w.Type {
		case v1alpha1.ValidatingAdmissionWebhook, v1alpha1.MutatingAdmissionWebhook:
			l.checkAdmission(w, at)
		case v1alpha1.ConversionWebhook:
			w.ConversionCRDs = slices.DeleteFunc(w.ConversionCRDs, func(crd string) bool {
				if !b.hasCRD(crd) {
					l.warnf(at, "the webhook %s converts the CRD %s, which the bundle does not have (skipped)", w.GenerateName, crd)
					return true
				}
				converted[crd] = true
				return false
			})
		default:
			l.faultf(at, "the webhook %s has the unknown type %q", w.GenerateName, w.Type)
		}
	}
	for _, obj := range b.Objects {
		if obj.Is(manifest.CRD) && !converted[obj.Name] && obj.Get("spec.conversion.strategy").Str == "Webhook" {
			l.warnf(at, "the CRD %s has a conversion webhook that the ClusterServiceVersion does not define (left as it is)", obj.Name)
		}
	}
}

func (l *loader) checkAdmission(w *v1alpha1.WebhookDescription, at place) {
	if w.SideEffects == nil {
		l.warnf(at, "the webhook %s has no sideEffects (read as None)", w.GenerateName)
		w.SideEffects = new(admissionv1.SideEffectClassNone)
	}
	for _, rule := range w.Rules {
		for _, group := range rule.APIGroups {
			if what := guarded(group, rule.Resources); what != "" {
				l.faultf(at, "the webhook %s has a rule on %s, with which it could block its own removal", w.GenerateName, what)
			}
		}
	}
}

// guarded names what a rule intercepts that no bundle may, or returns "".
func guarded(group string, resources []string) string {
	switch group {
	case "*":
		return `the group "*"`
	case "olm.operatorframework.io", "olmx.dev":
		return "olmx's group " + group
	case manifest.AdmissionGroup:
		for _, resource := range resources {
			if strings.HasPrefix(resource, "*") || strings.Contains(strings.ToLower(resource), "webhookconfiguration") {
				return "webhook configurations"
			}
		}
	}
	return ""
}

func (l *loader) checkAPIServices(b *Bundle, at place) {
	owned := &b.CSV.Spec.APIServiceDefinitions.Owned
	*owned = slices.DeleteFunc(*owned, func(api v1alpha1.APIServiceDescription) bool {
		if api.DeploymentName == "" {
			l.warnf(at, "the APIService %s names no Deployment (skipped)", api.GetName())
		}
		return api.DeploymentName == ""
	})
	for i := range *owned {
		api := &(*owned)[i]
		if !b.hasDeployment(api.DeploymentName) {
			l.faultf(at, "the APIService %s names the Deployment %q, which the bundle does not have", api.GetName(), api.DeploymentName)
		}
		if api.ContainerPort == 0 {
			api.ContainerPort = defaultServingPort
		}
	}
}

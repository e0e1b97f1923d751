// Package harness makes bundles to order, and drives a sandbox as an admin would.
package harness

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"testing/fstest"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/lib/version"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// WebhookPort is where an Operator's webhooks are served.
const WebhookPort = 9443

// Operator is a bundle that a test can change before it is built. Everything in it is named after its package, so that
// many can share a cluster: a Deployment and a ServiceAccount NAME, and the CRD widgets.NAME.example.com.
type Operator struct {
	Name string
	CSV  *v1alpha1.ClusterServiceVersion
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Manifests are further YAML documents.
	Manifests []string
	// Dependencies is the content of dependencies.yaml.
	Dependencies string
}

// NewOperator returns a small operator that supports every install mode.
func NewOperator(name, semanticVersion string) *Operator {
	labels := map[string]string{"app": name}
	csv := &v1alpha1.ClusterServiceVersion{
		TypeMeta:   metav1.TypeMeta{APIVersion: "operators.coreos.com/v1alpha1", Kind: "ClusterServiceVersion"},
		ObjectMeta: metav1.ObjectMeta{Name: name + ".v" + semanticVersion},
	}
	csv.Spec.Version = version.OperatorVersion{Version: semver.MustParse(semanticVersion)}
	for _, mode := range []v1alpha1.InstallModeType{"AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"} {
		csv.Spec.InstallModes = append(csv.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: true})
	}
	csv.Spec.InstallStrategy = v1alpha1.NamedInstallStrategy{StrategyName: "deployment", StrategySpec: v1alpha1.StrategyDetailsDeployment{
		Permissions: []v1alpha1.StrategyDeploymentPermissions{
			{ServiceAccountName: name, Rules: []rbacv1.PolicyRule{Rule("configmaps")}},
		},
		DeploymentSpecs: []v1alpha1.StrategyDeploymentSpec{{Name: name, Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(1)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{ServiceAccountName: name, Containers: []corev1.Container{{
					Name: "manager", Image: "example.com/" + name + ":" + semanticVersion,
					Env: []corev1.EnvVar{{Name: "LOG_LEVEL", Value: "info"}},
				}}},
			},
		}}},
	}}
	o := &Operator{Name: name, CSV: csv}
	o.AddCRD("Widget", "widgets", Version("v1", "size: {type: integer}, color: {type: string}"))
	return o
}

// Rule allows reading a core resource.
func Rule(resource string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{"get"}}
}

// Version returns a served version whose spec has these properties, written as the inside of a YAML flow mapping.
func Version(name, properties string) apiextensionsv1.CustomResourceDefinitionVersion {
	var schema apiextensionsv1.JSONSchemaProps
	text := "{type: object, properties: {spec: {type: object, properties: {" + properties + "}}}}"
	if err := yaml.UnmarshalStrict([]byte(text), &schema); err != nil {
		panic(err)
	}
	return apiextensionsv1.CustomResourceDefinitionVersion{
		Name: name, Served: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &schema},
	}
}

// Group is the API group of the operator's CRDs.
func (o *Operator) Group() string { return o.Name + ".example.com" }

// AddCRD adds a namespaced kind, stored in the last of the versions.
func (o *Operator) AddCRD(kind, plural string, versions ...apiextensionsv1.CustomResourceDefinitionVersion) *Operator {
	versions[len(versions)-1].Storage = true
	o.CRDs = append(o.CRDs, &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + o.Group()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: o.Group(), Scope: apiextensionsv1.NamespaceScoped, Versions: versions,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
		},
	})
	return o
}

// WithWidgets replaces all CRDs by that of Widget, with these versions.
func (o *Operator) WithWidgets(versions ...apiextensionsv1.CustomResourceDefinitionVersion) *Operator {
	o.CRDs = nil
	return o.AddCRD("Widget", "widgets", versions...)
}

// With adds manifests.
func (o *Operator) With(manifests ...string) *Operator {
	o.Manifests = append(o.Manifests, manifests...)
	return o
}

// WithService adds the Service NAME in front of the pods.
func (o *Operator) WithService() *Operator {
	return o.With(fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %[1]s}, "+
		"ports: [{port: 80}]}}", o.Name))
}

// Deployment returns the entry of the install strategy, to be changed in place.
func (o *Operator) Deployment() *v1alpha1.StrategyDeploymentSpec {
	return &o.CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0]
}

// WithRules replaces the operator's permissions.
func (o *Operator) WithRules(rules ...rbacv1.PolicyRule) *Operator {
	o.CSV.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules = rules
	return o
}

// WithSelector gives the Deployment and its pods other labels.
func (o *Operator) WithSelector(labels map[string]string) *Operator {
	spec := &o.Deployment().Spec
	spec.Selector.MatchLabels, spec.Template.Labels = labels, labels
	return o
}

// Broken gives the operator an image whose pods never get ready.
func (o *Operator) Broken() *Operator {
	o.Deployment().Spec.Template.Spec.Containers[0].Image = "example.com/" + o.Name + ":broken"
	return o
}

// WithAdmission adds a validating webhook at /validate that fails closed on the creation of a resource.
func (o *Operator) WithAdmission(group, resource string) *Operator {
	o.CSV.Spec.WebhookDefinitions = append(o.CSV.Spec.WebhookDefinitions, v1alpha1.WebhookDescription{
		Type: v1alpha1.ValidatingAdmissionWebhook, GenerateName: "validate." + o.Group(), WebhookPath: new("/validate"),
		DeploymentName: o.Name, ContainerPort: WebhookPort, AdmissionReviewVersions: []string{"v1"},
		FailurePolicy: new(admissionv1.Fail), SideEffects: new(admissionv1.SideEffectClassNone),
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}},
		}},
	})
	return o
}

// Guarding is WithAdmission for every operation.
func (o *Operator) Guarding(group, resource string) *Operator {
	webhooks := o.WithAdmission(group, resource).CSV.Spec.WebhookDefinitions
	last := &webhooks[len(webhooks)-1]
	last.GenerateName = resource + "." + o.Group()
	last.Rules[0].Operations = []admissionv1.OperationType{admissionv1.OperationAll}
	return o
}

// WithConversion adds a conversion webhook for widgets at /convert.
func (o *Operator) WithConversion() *Operator {
	o.CSV.Spec.InstallModes = o.CSV.Spec.InstallModes[:1]
	o.CSV.Spec.WebhookDefinitions = append(o.CSV.Spec.WebhookDefinitions, v1alpha1.WebhookDescription{
		Type: v1alpha1.ConversionWebhook, GenerateName: "convert." + o.Group(), WebhookPath: new("/convert"),
		DeploymentName: o.Name, ContainerPort: WebhookPort, AdmissionReviewVersions: []string{"v1"},
		SideEffects: new(admissionv1.SideEffectClassNone), ConversionCRDs: []string{"widgets." + o.Group()},
	})
	return o
}

// Widget returns a custom resource in the namespace NAME.
func (o *Operator) Widget(apiVersion, name string, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": o.Group() + "/" + apiVersion, "kind": "Widget",
		"metadata": map[string]any{"name": name, "namespace": o.Name}, "spec": spec,
	}}
}

// FS builds the bundle.
func (o *Operator) FS() fs.FS {
	const prefix = "  operators.operatorframework.io.bundle."
	files := fstest.MapFS{"metadata/annotations.yaml": {Data: []byte("annotations:\n" +
		prefix + "mediatype.v1: registry+v1\n" + prefix + "package.v1: " + o.Name + "\n" + prefix + "channels.v1: stable\n")}}
	add := func(name string, value any) {
		data, err := json.Marshal(value)
		if err != nil {
			panic(err)
		}
		files["manifests/"+name+".json"] = &fstest.MapFile{Data: data}
	}
	csv := o.CSV.DeepCopy()
	for _, crd := range o.CRDs {
		add(crd.Name, crd)
		csv.Spec.CustomResourceDefinitions.Owned = append(csv.Spec.CustomResourceDefinitions.Owned,
			v1alpha1.CRDDescription{Name: crd.Name, Kind: crd.Spec.Names.Kind, Version: crd.Spec.Versions[0].Name})
	}
	add("csv", csv)
	for i, text := range o.Manifests {
		files[fmt.Sprintf("manifests/extra-%d.yaml", i)] = &fstest.MapFile{Data: []byte(text)}
	}
	if o.Dependencies != "" {
		files["metadata/dependencies.yaml"] = &fstest.MapFile{Data: []byte(o.Dependencies)}
	}
	return files
}

package migration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/plan/certs"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/test/harness"
)

// fixture is an operator as OLMv0 installs it. Its Subscription, and by default its namespace, have its name.
type fixture struct {
	*harness.Operator
	Namespace string
	// Targets are the OperatorGroup's. None means all.
	Targets []string
	Manual  bool
	// Config is the Subscription's, as YAML.
	Config string
	// CatalogNamespace is "olm" by default.
	CatalogNamespace string
	// Edit changes the live CSV, as an admin might.
	Edit func(*v1alpha1.ClusterServiceVersion)
	// Unattended says that no OLMv0 runs.
	Unattended bool
	// Newer releases are in the catalog too.
	Newer []*harness.Operator

	t       testing.TB
	csv     *v1alpha1.ClusterServiceVersion
	catalog fstest.MapFS
	objects []*object
}

const proxyConfig = `{env: [{name: PROXY, value: "proxy.example.com:3128"}], nodeSelector: {}, tolerations: [{key: infra, operator: Exists}]}`

func operator(name string) *harness.Operator { return harness.NewOperator(name, "1.0.0") }

// install publishes the operator, loads it, and waits for its pods.
func (f fixture) install(t testing.TB) *fixture {
	t.Helper()
	f.t, f.Namespace, f.Config = t, cmp.Or(f.Namespace, f.Name), cmp.Or(f.Config, proxyConfig)
	f.CatalogNamespace = cmp.Or(f.CatalogNamespace, "olm")
	bundles := []fs.FS{f.FS()}
	for _, newer := range f.Newer {
		bundles = append(bundles, newer.FS())
	}
	f.catalog = cluster.BuildCatalog(t, bundles...)
	cluster.ServeCatalog(t, f.Name, f.catalog)

	shipped, err := bundle.Load(f.FS())
	require.NoError(t, err)
	if f.csv = shipped.CSV; f.Edit != nil {
		f.Edit(f.csv)
	}
	f.addSubscription()
	f.addCSV()
	f.addPermissions()
	f.addAPIs(f.addWorkload())
	for _, document := range f.Manifests {
		if obj := f.add("%s", document); strings.HasPrefix(obj.GetKind(), "Cluster") {
			label(obj, map[string]string{"olm.owner": f.csv.Name, "olm.managed": "true"})
		} else {
			obj.SetNamespace(f.Namespace)
			f.own(obj)
		}
	}
	load(t, f.objects...)
	if !f.Unattended {
		running(t, f.Namespace)
		runOLMv0(t, f.Namespace)
	}
	return &f
}

func (f *fixture) key() string { return f.Namespace + "/" + f.Name }

// unsubscribe keeps the operator out of a later test's --all.
func (f *fixture) unsubscribe() {
	require.NoError(f.t, cluster.Client.Delete(ctx, named("Subscription", f.Namespace, f.Name)))
}

func (f *fixture) extension() harness.Extension { return cluster.Extension(f.t, f.Name) }

func (f *fixture) deployment() *appsv1.Deployment {
	return harness.Get(f.t, cluster, f.Namespace, f.Name, &appsv1.Deployment{})
}

// decode takes YAML with $NAME, $NS and $CSV in it. Values other than text are put in as JSON.
func (f *fixture) decode(format string, values ...any) map[string]any {
	for i, value := range values {
		if _, isText := value.(string); !isText {
			data, err := json.Marshal(value)
			require.NoError(f.t, err)
			values[i] = data
		}
	}
	format = strings.NewReplacer("$NAME", f.Name, "$NS", f.Namespace, "$CSV", f.csv.Name).Replace(format)
	var fields map[string]any
	require.NoError(f.t, yaml.Unmarshal(fmt.Appendf(nil, format, values...), &fields))
	return fields
}

func (f *fixture) add(format string, values ...any) *object {
	obj := &object{Object: f.decode(format, values...)}
	f.objects = append(f.objects, obj)
	return obj
}

// addKind adds an object with the given fields beside its metadata.
func (f *fixture) addKind(kind, namespace, name, fields string, values ...any) *object {
	head := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: %q, name: %q}, ", kindOf(kind).GroupVersion(), kind, namespace, name)
	return f.add(head+fields+"}", values...)
}

func label(obj *object, labels map[string]string) *object {
	all := maps.Clone(labels)
	maps.Copy(all, obj.GetLabels())
	obj.SetLabels(all)
	return obj
}

func ownBy(obj *object, kind, name string) *object {
	obj.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: kindOf(kind).GroupVersion().String(), Kind: kind, Name: name}})
	return obj
}

func (f *fixture) component(obj *object) *object {
	return label(obj, map[string]string{"operators.coreos.com/" + f.Name + "." + f.Namespace: "", "olm.managed": "true"})
}

// own marks an object by an owner reference only, and claim by labels too.
func (f *fixture) own(obj *object) *object { return f.component(ownBy(obj, csvKind, f.csv.Name)) }

func (f *fixture) claim(obj *object) *object {
	labels := map[string]string{"olm.owner": f.csv.Name, "olm.owner.kind": csvKind, "olm.owner.namespace": f.Namespace}
	switch namespace := obj.GetNamespace(); namespace {
	case "":
		return f.component(label(obj, labels))
	case f.Namespace:
		return f.own(label(obj, labels))
	default:
		labels["olm.owner.namespace"], labels["olm.copiedFrom"] = namespace, f.Namespace
		return ownBy(label(obj, labels), csvKind, f.csv.Name)
	}
}

func (f *fixture) addSubscription() {
	for _, namespace := range append([]string{f.Namespace, f.CatalogNamespace}, f.Targets...) {
		f.addKind("Namespace", "", namespace, "")
	}
	f.addKind("CatalogSource", f.CatalogNamespace, f.Name, `spec: {sourceType: grpc, image: "%s/catalogs:latest"}`, cluster.Registry)
	f.addKind("OperatorGroup", f.Namespace, f.Namespace, "spec: {targetNamespaces: %s}", append([]string{}, f.Targets...))
	f.addKind("Operator", "", f.Name+"."+f.Namespace, "")
	approval := "Automatic"
	if f.Manual {
		approval = "Manual"
	}
	f.component(f.addKind("Subscription", f.Namespace, f.Name,
		`spec: {name: $NAME, channel: stable, source: $NAME, sourceNamespace: %s, installPlanApproval: %s, config: %s},
		status: {installedCSV: $CSV, currentCSV: $CSV, installPlanRef: {name: install-$NAME}, lastUpdated: %s}`,
		f.CatalogNamespace, approval, f.Config, metav1.Now()))
	plan := f.addKind("InstallPlan", f.Namespace, "install-"+f.Name,
		"spec: {approval: %s, approved: true, clusterServiceVersionNames: [$CSV]}, status: {phase: Complete, catalogSources: [$NAME]}", approval)
	f.component(ownBy(plan, "Subscription", f.Name))
}

func (f *fixture) addCSV() {
	f.csv.Namespace, f.csv.Spec.DisplayName = f.Namespace, f.Name
	f.csv.Annotations = map[string]string{
		"olm.operatorGroup": f.Namespace, "olm.operatorNamespace": f.Namespace, "olm.targetNamespaces": strings.Join(f.Targets, ","),
		"operatorframework.io/properties": cmp.Or(f.csv.Annotations["operatorframework.io/properties"], `{"properties":[]}`),
	}
	csv := f.component(f.addKind(csvKind, f.Namespace, f.csv.Name, "spec: %s, status: {phase: Succeeded, reason: InstallSucceeded}", f.csv.Spec))
	csv.SetAnnotations(f.csv.Annotations)
	csv.SetFinalizers([]string{csvFinalizer})
	for _, namespace := range f.Targets {
		if namespace != f.Namespace {
			copied := f.addKind(csvKind, namespace, f.csv.Name, "spec: %s, status: {phase: Succeeded, reason: Copied}", f.csv.Spec)
			label(copied, map[string]string{"olm.copiedFrom": f.Namespace})
		}
	}
	f.own(f.addKind("OperatorCondition", f.Namespace, f.csv.Name, "spec: {deployments: [$NAME], serviceAccounts: [$NAME]}"))
	rules := []rbacv1.PolicyRule{{
		APIGroups: []string{"operators.coreos.com"}, Resources: []string{"operatorconditions"}, ResourceNames: []string{f.csv.Name}, Verbs: []string{"get", "update", "patch"},
	}}
	for _, obj := range f.grant(f.Namespace, f.csv.Name, rules) {
		ownBy(obj, "OperatorCondition", f.csv.Name)
	}
}

func (f *fixture) grant(namespace, name string, rules any) []*object {
	kind := "Role"
	if namespace == "" {
		kind = "ClusterRole"
	}
	return []*object{
		f.addKind(kind, namespace, name, "rules: %s", rules),
		f.addKind(kind+"Binding", namespace, name, "roleRef: {kind: %s, name: %s}, subjects: [{kind: ServiceAccount, namespace: $NS, name: $NAME}]", kind, name),
	}
}

func (f *fixture) addPermissions() {
	f.own(f.addKind("ServiceAccount", f.Namespace, f.Name, ""))
	namespaces := append([]string{f.Namespace}, f.Targets...)
	if len(f.Targets) == 0 {
		namespaces = append(namespaces, "")
	}
	for _, namespace := range namespaces {
		for _, obj := range f.grant(namespace, f.csv.Name+"-x7k2", f.csv.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules) {
			f.claim(obj)
		}
	}
}

// addWorkload returns the CA of the webhooks, if there are any.
func (f *fixture) addWorkload() (ca []byte) {
	spec := f.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.DeepCopy()
	spec.RevisionHistoryLimit, spec.Template.Annotations = new(int32(1)), maps.Clone(f.csv.Annotations)
	pod := &spec.Template.Spec
	apply := func(text string) {
		var settings config.DeploymentConfig
		require.NoError(f.t, yaml.Unmarshal([]byte(text), &settings))
		config.ApplyToPod(pod, &settings)
	}
	if len(f.csv.Spec.WebhookDefinitions) > 0 {
		var authority certs.Authority
		host := certs.Host(f.Name+"-service", f.Namespace)
		_, err := authority.Renew("olm", []string{host}, time.Now())
		require.NoError(f.t, err)
		ca, spec.Template.Annotations["olmcahash"] = authority.Bundle(), "5e1f"
		f.own(f.addKind("Secret", f.Namespace, f.Name+"-service-cert", "type: kubernetes.io/tls, data: {tls.crt: %s, tls.key: %s, olmCAKey: %s}",
			authority.Serving[host].Cert, authority.Serving[host].Key, ca))
		f.own(f.addKind("Service", f.Namespace, f.Name+"-service", `spec: {selector: {app: $NAME}, ports: [{name: "9443", port: 9443}]}`))
		pod.ServiceAccountName = cmp.Or(pod.ServiceAccountName, "default")
		f.addServingPermissions()
		apply(strings.ReplaceAll(`
volumeMounts:
- {name: apiservice-cert, mountPath: /apiserver.local.config/certificates}
- {name: webhook-cert, mountPath: /tmp/k8s-webhook-server/serving-certs}
volumes:
- {name: apiservice-cert, secret: {secretName: $NAME-service-cert, items: [{key: tls.crt, path: apiserver.crt}, {key: tls.key, path: apiserver.key}]}}
- {name: webhook-cert, secret: {secretName: $NAME-service-cert, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}}
`, "$NAME", f.Name))
	}
	apply(f.Config)
	config.ApplyToPod(pod, &config.DeploymentConfig{Env: []corev1.EnvVar{{Name: "OPERATOR_CONDITION_NAME", Value: f.csv.Name}}})
	label(f.claim(f.addKind("Deployment", f.Namespace, f.Name, "spec: %s", spec)), map[string]string{"olm.deployment-spec-hash": "b4d9"})
	return ca
}

func (f *fixture) addServingPermissions() {
	secret := f.Name + "-service-cert"
	for _, obj := range f.grant(f.Namespace, secret, []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{secret}, Verbs: []string{"get"}}}) {
		f.own(obj)
	}
	const binds = "roleRef: {kind: %s, name: %q}, subjects: [{kind: ServiceAccount, namespace: $NS, name: $NAME}]"
	f.claim(f.addKind("ClusterRoleBinding", "", f.Name+"-service-system:auth-delegator", binds, "ClusterRole", "system:auth-delegator"))
	f.addKind("RoleBinding", "kube-system", f.Name+"-service-auth-reader", binds, "Role", "extension-apiserver-authentication-reader")
}

func (f *fixture) addAPIs(ca []byte) {
	const clientConfig = "clientConfig: {caBundle: %s, service: {namespace: $NS, name: $NAME-service, port: 9443, path: %s}}"
	for _, crd := range f.CRDs {
		obj := f.component(f.add("%s", crd))
		obj.SetAnnotations(map[string]string{"operatorframework.io/installed-alongside-1a2b": f.Namespace + "/" + f.csv.Name})
		for _, webhook := range f.csv.Spec.WebhookDefinitions {
			if webhook.Type == v1alpha1.ConversionWebhook {
				conversion := f.decode("{strategy: Webhook, webhook: {conversionReviewVersions: [v1], "+clientConfig+"}}", ca, "/convert")
				require.NoError(f.t, unstructured.SetNestedField(obj.Object, conversion, "spec", "conversion"))
			}
		}
		role := f.addKind("ClusterRole", "", crd.Name+"-v1-view", "rules: [{apiGroups: [%s], resources: [%s], verbs: [get]}]", crd.Spec.Group, crd.Spec.Names.Plural)
		label(role, map[string]string{"olm.opgroup.permissions/aggregate-to-9f3c-view": "true", "rbac.authorization.k8s.io/aggregate-to-view": "true"})
		role.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "apiextensions.k8s.io/v1", Kind: "customresourcedefinition", Name: crd.Name}})
	}
	for _, webhook := range f.csv.Spec.WebhookDefinitions {
		if webhook.Type == v1alpha1.ValidatingAdmissionWebhook {
			f.claim(f.addKind("ValidatingWebhookConfiguration", "", webhook.GenerateName+"-q5w8z",
				"webhooks: [{name: %s, rules: %s, sideEffects: None, admissionReviewVersions: [v1], "+clientConfig+"}]",
				webhook.GenerateName, webhook.Rules, ca, "/validate"))
		}
	}
}

// Package render turns a bundle and a config into the objects to install. It knows no cluster and no clock: the same
// input gives the same bytes.
package render

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/patch"
)

// CertProvider is who issues the certificates of webhooks and APIServices.
type CertProvider string

// The providers. An empty one is olmx.
const (
	CertProviderOLMX        CertProvider = "olmx"
	CertProviderCertManager CertProvider = "cert-manager"
)

// DefaultSystemNamespace is where olmx itself runs, unless it is told otherwise.
const DefaultSystemNamespace = "olmx-system"

// Input is what a render takes beside the bundle.
type Input struct {
	// Name is the extension's, and Namespace is where it is installed.
	Name, Namespace string
	// Config is the inline config as JSON, and may be empty.
	Config          []byte
	SystemNamespace string
	CertProvider    CertProvider
}

// Certificate is a serving certificate for a Service, to be kept in a Secret. Both are in the install namespace.
type Certificate struct {
	Secret  string `json:"secret"`
	Service string `json:"service"`
}

// Result is a rendered extension.
type Result struct {
	// Objects have the owner labels, and are in an order in which they can be applied. They hold no Namespace and no
	// certificate. One of a kind whose scope only a cluster knows has the install namespace.
	Objects []manifest.Object
	// Warnings are the bundle's, followed by ConfigWarnings as text.
	Warnings       []string
	ConfigWarnings config.Problems
	// Certificates are what olmx's own CA must issue. With cert-manager there are none.
	Certificates []Certificate
	// FixedReplicas names the Deployments whose replicas the config sets.
	FixedReplicas []string
	// Patched lists the extra objects, and those that a setting, an override or a patch matched.
	Patched         []manifest.Ref
	RolloutOnChange config.RolloutOnChange
	// CommonLabels are on the objects already. NamespaceLabels are for the install namespace.
	CommonLabels, NamespaceLabels map[string]string

	workloads []*workload
	patches   *patch.Result
	settings  *settings
	// extras has the path in the config of each extra object.
	extras map[manifest.ID]string
}

// Render validates the config and renders the bundle with it. A refusal is a config.Problems with all that is wrong.
func Render(b *bundle.Bundle, in Input) (*Result, error) {
	cfg, report := config.Parse(in.Config, b, in.Namespace)
	in.SystemNamespace = cmp.Or(in.SystemNamespace, DefaultSystemNamespace)
	e := &extension{Input: in, bundle: b, config: cfg, watched: cfg.Watched(), extras: map[manifest.ID]string{}}
	e.settings = newSettings(b, cfg, report)

	workloads := e.workloads()
	for _, w := range workloads {
		if err := e.settings.applyToWorkload(w); err != nil {
			return nil, fmt.Errorf("%w: %w", bundle.ErrInvalid, err)
		}
		w.configure(cfg, report)
		// Operators take it as a sign that an installer looks after their webhooks and certificates.
		pod := w.Spec.Template.Annotations
		pod[manifest.OLMv0GroupAnnotation] = cmp.Or(pod[manifest.OLMv0GroupAnnotation], in.Name)
	}
	objects, err := e.objects(workloads, report)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", bundle.ErrInvalid, err)
	}
	patches := patch.Apply(objects, cfg, report)

	r := &Result{
		Objects: patches.Objects, RolloutOnChange: cfg.RolloutOnChange, CommonLabels: cfg.CommonLabels, NamespaceLabels: cfg.NamespaceLabels,
		workloads: workloads, patches: patches, settings: e.settings, extras: e.extras,
	}
	for _, obj := range r.Objects {
		r.verify(obj, report)
		if r.lastWriter(obj.ID()) != "" {
			r.Patched = append(r.Patched, obj.Ref)
		}
		w := r.workloadOf(obj.Ref)
		if w == nil {
			continue
		}
		if obj.Get("spec.replicas").Exists() && (w.replicasPath != "" || patches.SetsReplicas(obj.ID())) {
			r.FixedReplicas = append(r.FixedReplicas, obj.Name)
		}
		if w.serves() && in.CertProvider != CertProviderCertManager {
			r.Certificates = append(r.Certificates, w.certificate())
		}
	}
	if err := report.Err(); err != nil {
		return nil, err
	}
	if err := mirrorImages(r.Objects, b, cfg.ImageMirrors, report); err != nil {
		return nil, fmt.Errorf("%w: %w", bundle.ErrInvalid, err)
	}
	r.ConfigWarnings = report.Warnings()
	r.Warnings = slices.Concat(b.Warnings, r.ConfigWarnings.Lines())
	return r, nil
}

// extension is the input of a render, and what the config has done to it.
type extension struct {
	Input
	bundle *bundle.Bundle
	config *config.Config
	// watched is empty for all namespaces.
	watched  []string
	settings *settings
	extras   map[manifest.ID]string
}

// objects returns all objects as they are before overrides and patches.
func (e *extension) objects(workloads []*workload, report *config.Report) ([]manifest.Object, error) {
	set := &objectSet{}
	e.addShipped(set)
	e.addServiceAccounts(set, workloads)
	e.addPermissions(set)
	e.addServing(set, workloads)
	e.addWebhooks(set, workloads)
	e.addAPIServices(set, workloads)
	if e.config.AggregateRoles {
		e.addAggregatedRoles(set)
	}
	if e.config.OperatorCondition {
		e.addOperatorCondition(set, workloads)
	}
	set.objects = e.settings.applyToObjects(set.objects)
	workloads = slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool { return w.excluded })
	for _, w := range workloads {
		set.add(w.object())
	}
	e.addExtras(set, report)
	setTrafficPolicies(set, workloads)
	e.setBudgets(set, workloads, report)
	addCommonLabels(set, e.config.CommonLabels, report)

	owner := manifest.OwnerLabels(e.Name)
	for i, obj := range set.objects {
		set.objects[i] = obj.WithLabels(owner)
	}
	slices.SortFunc(set.objects, func(a, b manifest.Object) int {
		return cmp.Or(cmp.Compare(rank(a.Ref), rank(b.Ref)), a.Compare(b.Ref))
	})
	return set.objects, set.err
}

// rank orders kinds so that each object follows what it needs.
func rank(ref manifest.Ref) int {
	switch {
	case ref.Is(manifest.CRD):
		return 0
	case ref.Is(manifest.ServiceAccount):
		return 1
	case ref.IsWorkload():
		return 3
	case ref.Is(manifest.MutatingWebhooks, manifest.ValidatingWebhooks, manifest.APIService):
		return 4
	}
	return 2
}

// objectSet gathers objects, each identity once. Encoding fails only through a bug, so the error is kept for the end.
type objectSet struct {
	objects []manifest.Object
	err     error
}

// add adds a pointer to a typed object, in place of any with its identity.
func (s *objectSet) add(typed any) {
	data, err := manifest.Marshal(typed)
	if s.err = errors.Join(s.err, err); err == nil {
		s.put(manifest.Parse(data))
	}
}

func (s *objectSet) put(obj manifest.Object, err error) {
	if s.err = errors.Join(s.err, err); err != nil {
		return
	}
	if i := s.index(obj.GroupKind(), obj.Namespace, obj.Name); i >= 0 {
		s.objects[i] = obj
	} else {
		s.objects = append(s.objects, obj)
	}
}

func (s *objectSet) index(kind schema.GroupKind, namespace, name string) int {
	return slices.IndexFunc(s.objects, func(o manifest.Object) bool { return o.Name == name && o.Namespace == namespace && o.Is(kind) })
}

func (s *objectSet) decode(obj manifest.Object, typed any) {
	s.err = errors.Join(s.err, obj.Into(typed))
}

// addShipped adds the bundle's own objects, in the install namespace.
func (e *extension) addShipped(set *objectSet) {
	for _, obj := range e.bundle.Objects {
		if kind, _ := bundle.KindOf(obj.GroupKind()); !kind.ClusterScoped {
			obj.Namespace = e.Namespace
		}
		set.objects = append(set.objects, obj)
		if obj.Is(manifest.RoleBinding, manifest.ClusterRoleBinding) {
			set.put(e.setSubjectNamespaces(obj))
		}
	}
}

// setSubjectNamespaces puts a binding's ServiceAccounts into the install namespace, where the author could not name it.
func (e *extension) setSubjectNamespaces(binding manifest.Object) (_ manifest.Object, err error) {
	for i, subject := range binding.Get("subjects").Array() {
		if subject.Get("kind").Str == manifest.ServiceAccount.Kind && subject.Get("namespace").Str == "" {
			if binding, err = binding.With(fmt.Sprintf("subjects.%d.namespace", i), e.Namespace); err != nil {
				return binding, err
			}
		}
	}
	return binding, nil
}

// name returns the name of a generated object: the extension's, the parts, and a hash. Without the hash, the
// extension a-b with the account c would collide with the extension a with the account b-c.
func (e *extension) name(parts ...string) string {
	parts = append([]string{e.Name}, parts...)
	return withHash(dnsName(strings.Join(parts, "-")), strings.Join(parts, "\x00"), validation.DNS1123SubdomainMaxLength)
}

func withHash(readable, identity string, limit int) string {
	return manifest.WithSuffix(readable, manifest.HashSuffix(identity, manifest.HashBytes), limit)
}

var (
	notDNS    = regexp.MustCompile(`[^a-z0-9.-]+`)
	aroundDot = regexp.MustCompile(`[-.]*\.[-.]*`)
)

// dnsName returns the nearest text that is a DNS subdomain, length aside.
func dnsName(text string) string {
	return strings.Trim(aroundDot.ReplaceAllString(notDNS.ReplaceAllString(strings.ToLower(text), "-"), "."), "-.")
}

// serviceName is the name that OLMv0 gives a Deployment's Service, which operators and their CRDs rely on.
func serviceName(deployment string) string {
	const suffix = "-service"
	name := strings.ReplaceAll(deployment, ".", "-")
	if limit := validation.DNS1035LabelMaxLength - len(suffix); len(name) > limit {
		name = withHash(name, deployment, limit)
	}
	return name + suffix
}

func typeMeta(apiVersion, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}
}

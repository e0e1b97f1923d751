package policy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/content/reference"
	"olmx.dev/olmx/internal/content/signature"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/render/config"
)

// keysOfOneSource cannot be defaults, since another kind of source, or another operator, would refuse them.
var keysOfOneSource = []string{
	"watchNamespace", "watchNamespaces", "settings", "aggregateRoles", "operatorCondition",
	"values", "valuesFrom", "unknownValues", "hooks",
}

// Check returns what is wrong with a policy, beyond what its CRD refuses. Its window is checked with the others.
func Check(p *v1alpha1.ClusterExtensionPolicy) (problems config.Problems) {
	add := func(path, format string, args ...any) {
		problems = append(problems, config.Problem{Path: path, Message: fmt.Sprintf(format, args...)})
	}
	if _, err := metav1.LabelSelectorAsSelector(p.Spec.Selector); err != nil {
		add("spec.selector", "%v", err)
	}
	if p.Spec.Defaults != nil {
		problems = append(problems, checkDefaults(p.Spec.Defaults.Raw)...)
	}
	for i, prefix := range p.Spec.Sources.Allowed {
		if !reference.IsPrefix(prefix) || !reference.HasRegistry(prefix) {
			add(fmt.Sprintf("spec.sources.allowed[%d]", i),
				"%q is no registry with an optional path, such as mirror.example.com/team", prefix)
		}
	}
	problems = append(problems, CheckVerification("spec.sources.verify", p.Spec.Sources.Verify)...)
	for i, rule := range p.Spec.Permissions.Forbidden {
		if text := checkForbidden(rule); text != "" {
			add(fmt.Sprintf("spec.permissions.forbidden[%d]", i), "%s", text)
		}
	}
	return problems
}

var apiVersion = regexp.MustCompile(`^(core|(.*/)?v\d+((alpha|beta)\d+)?)$`)

// builtInResources has those of the groups whose rights are forbidden most. Only a near miss of one is refused, since
// a distribution may add others.
var builtInResources = map[string][]string{
	"": {
		"bindings", "componentstatuses", "configmaps", "endpoints", "events", "groups", "limitranges", "namespaces", "nodes",
		"persistentvolumeclaims", "persistentvolumes", "pods", "podtemplates", "replicationcontrollers", "resourcequotas",
		"secrets", "serviceaccounts", "services", "users",
	},
	"apps":           {"controllerrevisions", "daemonsets", "deployments", "replicasets", "statefulsets"},
	"batch":          {"cronjobs", "jobs"},
	rbacv1.GroupName: {"clusterrolebindings", "clusterroles", "rolebindings", "roles"},
}

// checkForbidden says why no right could ever match a rule, or returns "".
func checkForbidden(rule rbacv1.PolicyRule) string {
	namesResources := len(rule.APIGroups) > 0 && len(rule.Resources) > 0
	if len(rule.Verbs) == 0 || len(rule.NonResourceURLs) == 0 && !namesResources {
		return `it would forbid nothing; give verbs, apiGroups and resources, with "*" for any`
	}
	if i := slices.IndexFunc(rule.APIGroups, apiVersion.MatchString); i >= 0 {
		return fmt.Sprintf(`%q is no API group; leave the version out, and write "" for the core group`, rule.APIGroups[i])
	}
	for _, word := range slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs) {
		if word != strings.ToLower(word) || strings.ContainsAny(word, ", ") {
			return fmt.Sprintf("%q would forbid nothing; write each as in a ClusterRole, such as secrets and list", word)
		}
	}
	var builtIn []string
	for _, group := range rule.APIGroups {
		if builtInResources[group] == nil {
			return "" // Its resources may have any name.
		}
		builtIn = append(builtIn, builtInResources[group]...)
	}
	for _, resource := range rule.Resources {
		name, _, _ := strings.Cut(resource, "/")
		if hint := message.Hint(name, builtIn); hint != "" && !slices.Contains(builtIn, name) {
			return fmt.Sprintf("%q would forbid nothing%s", name, hint)
		}
	}
	return ""
}

// CheckVerification returns what is wrong with the signature policy at a path. It may be nil.
func CheckVerification(path string, verify *v1.Verification) (problems config.Problems) {
	found := signature.CheckPolicy(verify)
	for _, at := range slices.Sorted(maps.Keys(found)) {
		problems = append(problems, config.Problem{Path: path + "." + at, Message: found[at].Error()})
	}
	return problems
}

func checkDefaults(defaults []byte) (problems config.Problems) {
	const at = "spec.defaults"
	for key := range gjson.ParseBytes(defaults).ForEach {
		if slices.Contains(keysOfOneSource, key.Str) {
			problems = append(problems, config.Problem{
				Path: at + "." + key.Str, Message: "does not fit every source; set it on the extension",
			})
		}
	}
	_, report := config.Parse(defaults)
	for _, problem := range report.Problems() {
		problem.Path = strings.TrimSuffix(at+"."+problem.Path, ".")
		problems = append(problems, problem)
	}
	return problems
}

package render

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
)

// lifelines are resources, by group, without which an operator cannot come back or be mended.
type lifelines map[string][]string

var (
	pods = lifelines{"": {"pods"}}
	// controllers make the pods, and the Secret holds their certificate.
	controllers = lifelines{"": {"secrets"}, "apps": {"daemonsets", "deployments", "replicasets"}}
	// system is what olmx needs in its namespace: its own pods, its ledger and its leader's lease.
	system = lifelines{"": {"pods", "secrets"}, "apps": {"deployments", "replicasets"}, "coordination.k8s.io": {"leases"}}
)

// exemptions keeps a webhook away from the lifelines of olmx and of the extension. Neither could come back after an
// outage if it had to ask a webhook that is down. Selectors cannot say this: they would exempt other resources too,
// or a whole namespace, or any pod in the cluster that copies the labels.
func (e *extension) exemptions(rules []admissionv1.RuleWithOperations, workloads []*workload) (conditions []admissionv1.MatchCondition) {
	exempt := func(name string, resources lifelines, namespace string, anyOf ...string) {
		others := resources.excluded(rules)
		if len(others) == 0 {
			return
		}
		expression := fmt.Sprintf(`%s || request.namespace != %q`, strings.Join(others, " && "), namespace)
		if len(anyOf) > 0 {
			expression += " || !(" + strings.Join(anyOf, " || ") + ")"
		}
		conditions = append(conditions, admissionv1.MatchCondition{Name: "olmx.dev/not-" + name, Expression: expression})
	}
	var ownPods, ownControllers []string
	for _, w := range workloads {
		ownPods, ownControllers = append(ownPods, w.ownPodExpression()), append(ownControllers, w.ownControllerExpression())
	}
	exempt("olmx", system, e.SystemNamespace)
	exempt("own-pods", pods, e.Namespace, ownPods...)
	exempt("own-workloads", controllers, e.Namespace, ownControllers...)
	return conditions
}

// excluded returns, for each lifeline that the rules reach, an expression that is true of requests about anything else.
func (l lifelines) excluded(rules []admissionv1.RuleWithOperations) (expressions []string) {
	for _, group := range slices.Sorted(maps.Keys(l)) {
		for _, resource := range l[group] {
			if slices.ContainsFunc(rules, func(rule admissionv1.RuleWithOperations) bool { return reaches(rule, group, resource) }) {
				expressions = append(expressions, fmt.Sprintf(`(request.resource.group != %q || request.resource.resource != %q)`, group, resource))
			}
		}
	}
	return expressions
}

func reaches(rule admissionv1.RuleWithOperations, group, resource string) bool {
	return slices.Contains(rule.APIGroups, group) && slices.ContainsFunc(rule.Resources, func(named string) bool {
		named, _, _ = strings.Cut(named, "/")
		return named == resource || named == "*"
	})
}

// ownControllerExpression is true of a request about the workload, one of its ReplicaSets, or its certificate.
// An object that asks for a generated name has none yet.
func (w *workload) ownControllerExpression() string {
	return fmt.Sprintf(`has(request.name) && (request.resource.group == "" ? request.name == %q : request.name.startsWith(%q))`,
		w.certificate().Secret, w.Name)
}

// ownPodExpression is true of a request about one of the workload's pods. A new pod is known by its labels, since it
// has no name yet, and a DELETE has only oldObject. A binding or an eviction has no labels, only the pod's name.
func (w *workload) ownPodExpression() string {
	labels := w.podLabels()
	tests := []string{"p != null", "has(p.metadata)", "has(p.metadata.labels)"}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		tests = append(tests, fmt.Sprintf(`%[1]q in p.metadata.labels && p.metadata.labels[%[1]q] == %[2]q`, key, labels[key]))
	}
	return fmt.Sprintf(`(request.kind.kind == "Pod" ? [object, oldObject].exists(p, %s) : request.name.matches(%q))`,
		strings.Join(tests, " && "), podNamePattern(w.Name))
}

// podNamePattern matches NAME-HASH-RANDOM and a DaemonSet's NAME-RANDOM. All but RANDOM is cut to 58 characters.
func podNamePattern(workload string) string {
	const maxPrefix, hashLength = 58, len("-0123456789-")
	if len(workload)+hashLength > maxPrefix {
		return "^" + regexp.QuoteMeta(workload[:min(len(workload), maxPrefix)])
	}
	return "^" + regexp.QuoteMeta(workload) + "-([a-z0-9]{1,10}-)?[a-z0-9]{5}$"
}

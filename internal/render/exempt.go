package render

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
)

// podExemptions keeps a webhook away from olmx's pods and the extension's own. Neither could come back after an
// outage if it had to ask a webhook that is down. Selectors cannot say this: they would exempt other resources too,
// or a whole namespace, or any pod in the cluster that copies the labels.
func (e *extension) podExemptions(rules []admissionv1.RuleWithOperations, workloads []*workload) []admissionv1.MatchCondition {
	if !slices.ContainsFunc(rules, reachesPods) {
		return nil
	}
	var own []string
	for _, w := range workloads {
		own = append(own, w.ownPodExpression())
	}
	const notPod = `request.resource.group != "" || request.resource.resource != "pods"`
	return []admissionv1.MatchCondition{
		{Name: "olmx.dev/not-olmx-pods", Expression: fmt.Sprintf(`%s || request.namespace != %q`, notPod, e.SystemNamespace)},
		{Name: "olmx.dev/not-own-pods", Expression: fmt.Sprintf(`%s || request.namespace != %q || !(%s)`, notPod, e.Namespace, strings.Join(own, " || "))},
	}
}

func reachesPods(rule admissionv1.RuleWithOperations) bool {
	return slices.Contains(rule.APIGroups, "") && slices.ContainsFunc(rule.Resources, func(resource string) bool {
		resource, _, _ = strings.Cut(resource, "/")
		return resource == "pods" || resource == "*"
	})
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

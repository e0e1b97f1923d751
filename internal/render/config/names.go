package config

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/format/yamlfile"
)

// globSigns are what makes a key of workloads or containers a glob. No name of a Deployment or a container has them.
const globSigns = "*?["

// Matching returns the keys that reach a name, weakest first: globs from the shortest, and then the name itself.
func Matching[V any](configs map[string]V, name string) (keys []string) {
	for key := range configs {
		if key != name && matches(key, name) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	if _, ok := configs[name]; ok {
		keys = append(keys, name)
	}
	return keys
}

func matches(key, name string) bool {
	ok, _ := path.Match(key, name) // checkNames reports a bad glob.
	return ok
}

func containerNames(d v1alpha1.StrategyDeploymentSpec) (names []string) {
	for _, c := range slices.Concat(d.Spec.Template.Spec.Containers, d.Spec.Template.Spec.InitContainers) {
		names = append(names, c.Name)
	}
	return names
}

// checkNames reports and removes the keys that reach nothing of the bundle. With no bundle it checks only the globs.
func checkNames(workloads tree, b *bundle.Bundle, report *Report) {
	var deployments []v1alpha1.StrategyDeploymentSpec
	if b != nil {
		deployments = b.Deployments()
	}
	var names []string
	for _, d := range deployments {
		names = append(names, d.Name)
	}
	if b != nil && len(names) == 0 {
		for key := range workloads {
			if key != "*" { // A fleet's defaults reach bundles without pods too.
				report.Problemf(yamlfile.Key("workloads", key), "the bundle has no Deployment")
				delete(workloads, key)
			}
		}
	}
	keepMatching("workloads", workloads, names, "the bundle has no such Deployment", report)
	for key, workload := range workloads {
		var containers []string
		for _, d := range deployments {
			if matches(key, d.Name) {
				containers = append(containers, containerNames(d)...)
			}
		}
		at := yamlfile.Key("workloads", key) + ".containers"
		keepMatching(at, asTree(asTree(workload)["containers"]), containers, "the Deployment has no such container", report)
	}
}

func keepMatching(at string, configs tree, names []string, refusal string, report *Report) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	for key := range configs {
		keyPath := yamlfile.Key(at, key)
		if _, err := path.Match(key, ""); err != nil {
			report.Problemf(keyPath, "is not a valid glob")
		} else if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return matches(key, name) }) {
			report.Problemf(keyPath, "%s, only %s%s", refusal, strings.Join(names, ", "), hintName(key, names))
		} else {
			continue
		}
		report.omit(keyPath)
		delete(configs, key)
	}
}

var versionSuffix = regexp.MustCompile(`^(.+-)v?[0-9]+\.[0-9][-.0-9a-z]*$`)

// hintName offers a glob for a name that holds a version, since the exact one would stop the next upgrade again.
func hintName(key string, names []string) string {
	if match := versionSuffix.FindStringSubmatch(key); match != nil && slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, match[1]) }) {
		return fmt.Sprintf("; write %q for any version", match[1]+"*")
	}
	return message.Hint(key, names)
}

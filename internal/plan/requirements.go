package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"

	"olmx.dev/olmx/internal/format/manifest"
)

// UnmetError names the requirements that hold an install back.
type UnmetError struct {
	// APIs are those of them that the cluster may start to serve.
	APIs  []schema.GroupVersionKind
	lines []string
}

func (e *UnmetError) Error() string {
	return "the bundle requires " + strings.Join(e.lines, ";\nand ") +
		"\nolmx goes on once that is met, or with the annotation olmx.dev/ignore-requirements: \"true\""
}

// checkUpgradeable blocks while an operator says, in its OperatorCondition, that it must not be upgraded.
func (p *planner) checkUpgradeable() error {
	if p.Direction != Upgrade || p.History.Head != nil && p.History.Head.Bundle.Digest == p.Revision.Bundle.Digest {
		return nil // An upgrade that has begun may still be reconfigured.
	}
	for _, obj := range p.Stale {
		if !obj.Is(manifest.OperatorCondition) || obj.Name != p.History.Installed.Name {
			continue
		}
		var condition operatorsv2.OperatorCondition
		if err := obj.Into(&condition); err != nil {
			return err
		}
		// The admin's override comes first.
		said := meta.FindStatusCondition(slices.Concat(condition.Spec.Overrides, condition.Spec.Conditions), operatorsv2.Upgradeable)
		if said != nil && said.Status == metav1.ConditionFalse {
			return Blocked("the operator holds upgrades back (%s: %s); an entry in spec.overrides of %s overrules it", said.Reason, said.Message, obj.Ref)
		}
	}
	return p.checkRecordedHold()
}

// checkRequirements returns an *UnmetError unless the cluster has all that the bundle needs.
func (p *planner) checkRequirements() error {
	var unmet UnmetError
	for _, api := range p.Requires.APIs {
		if _, served := p.seen.APIs[api]; served {
			continue
		}
		line := fmt.Sprintf("the API %s %s", api.GroupVersion(), api.Kind)
		if providers := p.Catalogs.Providers(api); len(providers) > 0 {
			line += " (in the catalogs: " + strings.Join(providers, ", ") + ")"
		}
		unmet.APIs, unmet.lines = append(unmet.APIs, api), append(unmet.lines, line)
	}
	for _, pkg := range p.Requires.Packages {
		versions := p.seen.Packages[pkg.Name]
		line := strings.TrimSpace("the package " + pkg.Name + " " + pkg.Range)
		switch {
		case slices.ContainsFunc(versions, func(installed string) bool { return meets(installed, pkg.Range) }):
			continue
		case len(versions) > 0:
			line += " (installed: " + strings.Join(versions, ", ") + ")"
		case p.Catalogs.Has(pkg.Name):
			line += " (in the catalogs: " + pkg.Name + ")"
		}
		unmet.lines = append(unmet.lines, line)
	}
	least, leastErr := version.ParseGeneric(p.Requires.MinKubeVersion) // Most bundles state none.
	if running, err := version.ParseGeneric(p.seen.ServerVersion); errors.Join(leastErr, err) == nil && running.LessThan(least) {
		unmet.lines = append(unmet.lines, fmt.Sprintf("Kubernetes %s or later (this is %s)", p.Requires.MinKubeVersion, running))
	}
	if unmet.lines = union(nil, unmet.lines); len(unmet.lines) > 0 {
		return &unmet
	}
	return nil
}

// meets is true of any version if the range cannot be read.
func meets(installed, versionRange string) bool {
	inRange, rangeErr := semver.ParseRange(versionRange)
	parsed, err := semver.ParseTolerant(installed)
	return rangeErr != nil || err == nil && inRange(parsed)
}

// CheckNamespaces checks that the watched namespaces exist. Unlike the install namespace, they are not olmx's to create.
func (p *Plan) CheckNamespaces() error {
	if watched := filter(p.missingNamespaces, func(name string) bool { return name != p.Revision.Namespace }); len(watched) > 0 {
		return fmt.Errorf("the watched namespace %s does not exist; olmx goes on once it does", strings.Join(watched, ", "))
	}
	return nil
}

package cli

import (
	"errors"
	"fmt"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/dependencies"
)

// planDependencies plans the extensions that olmx would create along a path: whoever agrees to it agrees to them.
func (r *reviewer) planDependencies(ext *v1.ClusterExtension, steps []step) (plans []*upgradePlan, _ error) {
	if !ext.Spec.InstallsDependencies() {
		return nil, nil
	}
	existing, err := r.engine.Observer.Extensions(r.cmd.Context())
	if err != nil {
		return nil, err
	}
	r.coming = append(r.coming, ext)
	for _, next := range steps {
		additions := func(needs []v1.Requirement) []*v1.ClusterExtension {
			return dependencies.Additions(ext, needs, slices.Concat(existing, r.coming), r.catalogs)
		}
		if len(additions(next.Requires)) == 0 {
			continue
		}
		added := additions(r.unmet(next))
		r.coming = append(r.coming, added...)
		for _, dependency := range added {
			p, err := r.planOnCluster(dependency, dependency)
			if err != nil {
				return nil, fmt.Errorf("its dependency %s: %w", dependency.Name, err)
			}
			plans = append(plans, p)
		}
	}
	return plans, nil
}

// unmet leaves out of a step's requirements those that the cluster is known to meet.
func (r *reviewer) unmet(next step) []v1.Requirement {
	obstacle := r.obstacleTo(next.desired)
	if unmet, ok := errors.AsType[*plan.UnmetError](obstacle); ok {
		return slices.DeleteFunc(unmet.Requires, func(requirement v1.Requirement) bool { return !requirement.Missing })
	} else if obstacle == nil && r.readsLedger {
		return nil
	}
	return next.Requires
}

package set

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/render/profile"
)

// plan is what a set wants of the cluster's extensions.
type plan struct {
	modules []module
	// removed are the set's own extensions that its profile no longer runs.
	removed []removal
}

type action int

const (
	keep action = iota
	create
	update
	// replace deletes an extension that never installed, since a field that cannot change was wrong. A later pass creates it.
	replace
)

// module is one that the profile runs. live is nil while there is no extension of its name.
type module struct {
	desired, live *v1.ClusterExtension
	foreign       bool
	action        action
	// refusal says why the extension cannot have the module's spec.
	refusal string
}

// removal is an extension to delete, and the policy to do that under.
type removal struct {
	*v1.ClusterExtension
	policy v1.DeletionPolicy
}

func makePlan(set *v1alpha1.ClusterExtensionSet, desired []*v1.ClusterExtension, existing []v1.ClusterExtension) *plan {
	others := map[string]*v1.ClusterExtension{}
	for i := range existing {
		others[existing[i].Name] = &existing[i]
	}
	p := &plan{}
	for _, ext := range desired {
		p.modules = append(p.modules, planModule(set, ext, others[ext.Name]))
		delete(others, ext.Name)
	}
	for _, live := range others {
		if owns(set, live) {
			// One edit may both disable a module and change its policy.
			p.removed = append(p.removed, removal{live, cmp.Or(set.Spec.Modules[live.Name].DeletionPolicy, live.Spec.DeletionPolicy)})
		}
	}
	return p
}

func planModule(set *v1alpha1.ClusterExtensionSet, desired, live *v1.ClusterExtension) module {
	m := module{desired: desired, live: live}
	if live == nil {
		m.action = create
		return m
	}
	m.foreign = !owns(set, live)
	switch immutable := profile.Immutable(live, desired); {
	case m.foreign || live.DeletionTimestamp != nil:
	case immutable != "" && live.Status.Install != nil:
		m.refusal = "it is installed, so " + immutable + "; " + profile.Remedy
	case immutable != "" && live.Status.ObservedGeneration > 0:
		m.action = replace
	case immutable != "":
		// With no status yet, it may come from a backup and be installed after all.
	case !sameSpec(live.Spec, desired.Spec) || !maps.Equal(live.Annotations, annotationsOf(live.Annotations, desired.Annotations)):
		m.action = update
	}
	return m
}

// replacement never takes data with it: an extension that was never healthy may still have adopted CRDs.
func replacement(live *v1.ClusterExtension) removal {
	if live.Spec.DeletionPolicy == v1.DeletionPolicyDelete {
		return removal{live, v1.DeletionPolicyKeepData}
	}
	return removal{live, live.Spec.DeletionPolicy}
}

// keysAnnotation lists the annotations that came from the set, so that one which leaves it is removed, and others' stay.
const keysAnnotation = "olmx.dev/set-annotations"

func annotationsOf(current, wanted map[string]string) map[string]string {
	all := labels.Merge(current, nil)
	for key := range strings.SplitSeq(current[keysAnnotation]+","+keysAnnotation, ",") {
		delete(all, key)
	}
	if maps.Copy(all, wanted); len(wanted) > 0 {
		all[keysAnnotation] = strings.Join(slices.Sorted(maps.Keys(wanted)), ",")
	}
	return all
}

func sameSpec(a, b v1.ClusterExtensionSpec) bool {
	return reflect.DeepEqual(a, b) || reflect.DeepEqual(asTree(a), asTree(b))
}

// asTree lets two specs be compared whatever the spelling of their inline JSON.
func asTree(spec v1.ClusterExtensionSpec) (tree any) {
	if data, err := json.Marshal(spec); err != nil || json.Unmarshal(data, &tree) != nil {
		return spec
	}
	return tree
}

package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/crd"
	"olmx.dev/olmx/internal/plan/live"
)

// withCRD decodes a CRD for the function that plans its steps.
func withCRD(obj *live.Object, taskOf func(*crd.Definition) Task) Task {
	definition, err := crd.Parse(obj.JSON)
	if err != nil {
		return Task{Fail{err}}
	}
	return taskOf(definition)
}

// Definitions decodes both sides of a change of a CRD.
func (c Change) Definitions() (current, next *crd.Definition, err error) {
	if current, err = crd.Parse(c.Live.JSON); err == nil {
		next, err = crd.Parse(c.Object.JSON())
	}
	return current, next, err
}

// checkCRD refuses what the API server cannot do at all.
func (p *planner) checkCRD(change Change) error {
	current, next, err := change.Definitions()
	switch resources := p.seen.Resources[change.Object.Name]; {
	case err != nil:
		return err
	case next.Spec.Scope != current.Spec.Scope:
		return Blocked("%s: its scope would change from %s to %s", change.Object.Ref, current.Spec.Scope, next.Spec.Scope)
	case next.Version(current.StorageVersion()) == nil && resources.Exist:
		return cmp.Or(resources.Err, Blocked("%s: its resources are stored as %s, which the new CRD drops; "+
			"first install a release that has both %[2]s and %s", change.Object.Ref, current.StorageVersion(), next.StorageVersion()))
	default:
		return nil
	}
}

// prepareCRD returns what must come before an update, so that the server accepts it and every resource stays readable.
func (p *planner) prepareCRD(change Change) (task Task) {
	current, next, err := change.Definitions()
	if err = cmp.Or(err, change.Refusal); err != nil {
		return Task{Fail{err}}
	}
	if next.Version(current.StorageVersion()) == nil {
		return moveEmptyStorage(current, next)
	}
	losesWebhook := current.ConvertsByWebhook() && !next.ConvertsByWebhook()
	if losesWebhook || slices.ContainsFunc(current.Status.StoredVersions, func(v string) bool { return next.Version(v) == nil }) {
		task = rewrite(current)
	}
	if losesWebhook {
		// An apply would leave an injected caBundle behind, which the server refuses without a webhook.
		task = append(task, dropWebhook(current))
	}
	return task
}

// moveEmptyStorage changes the storage version of a CRD without resources to next's. The server takes that only in steps.
func moveEmptyStorage(current, next *crd.Definition) Task {
	storage := *next.Version(next.StorageVersion())
	versions := []apiextensionsv1.CustomResourceDefinitionVersion{storage}
	for _, version := range current.Spec.Versions {
		if version.Storage = false; version.Name != storage.Name {
			versions = append(versions, version)
		}
	}
	return Task{RequireEmpty{current}, patchSpec(current, `"versions":`+toJSON(versions)), setStoredVersion(current, storage.Name)}
}

// rewrite stores every resource in the storage version, and then says so in status.storedVersions.
func rewrite(d *crd.Definition) Task {
	storage := d.StorageVersion()
	if !slices.ContainsFunc(d.Status.StoredVersions, func(v string) bool { return v != storage }) {
		return nil
	}
	return Task{RewriteResources{d, storage}, setStoredVersion(d, storage)}
}

// detachConversionWebhook makes a CRD that stays independent of its webhook, which is about to go: a dead one blocks
// garbage collection and namespace deletion. Afterwards only the storage version is served.
func (p *planner) detachConversionWebhook(obj *live.Object) Task {
	return withCRD(obj, func(d *crd.Definition) Task {
		if !d.ConvertsByWebhook() || !p.seen.Resources[obj.Name].Exist {
			return nil
		}
		versions := slices.Clone(d.Spec.Versions)
		for i := range versions {
			versions[i].Served = versions[i].Storage
		}
		// The rewrite needs the webhook. Without it, the next write to an older resource would prune all of its fields.
		return append(rewrite(d), patchSpec(d, `"versions":`+toJSON(versions)+","+noConversion))
	})
}

// deleteWithResources deletes a CRD once its resources have gone.
func (p *planner) deleteWithResources(obj *live.Object) Task {
	return withCRD(obj, func(d *crd.Definition) Task {
		// The server has no status reason for this.
		if err := p.seen.Resources[obj.Name].Err; err != nil && strings.Contains(err.Error(), "conversion webhook") {
			// With the operator down they cannot even be listed, and what conversion would save is about to go.
			return Task{dropWebhook(d), Fail{err}}
		}
		return append(Task{DeleteResources{d}}, deleteAndWait(obj, "being deleted")...)
	})
}

const noConversion = `"conversion":{"strategy":"None","webhook":null}`

func dropWebhook(d *crd.Definition) Patch { return patchSpec(d, noConversion) }

func patchSpec(d *crd.Definition, members string) Patch {
	return Patch{Ref: manifest.CRDRef(d.Name), JSON: `{"spec":{` + members + `}}`}
}

func setStoredVersion(d *crd.Definition, version string) Patch {
	return Patch{Ref: manifest.CRDRef(d.Name), JSON: `{"status":{"storedVersions":[` + toJSON(version) + `]}}`, Subresource: []string{"status"}}
}

// KeepNewerCRDs returns d with these CRDs as the head has them, for a way back on which existing resources do not fit
// the older ones. It reports false if that is not possible for all of them.
func (d *Desired) KeepNewerCRDs(unfit []manifest.Ref) (*Desired, bool) {
	rev := *d.Revision
	rev.Objects = slices.Clone(rev.Objects)
	for _, ref := range unfit {
		newer, recorded := d.History.Head.Object(ref)
		if !recorded || d.Direction != Rollback && d.Direction != Reconfigure || slices.Contains(d.Rendered.Patched, ref) {
			return nil, false
		}
		rev.Objects[slices.IndexFunc(rev.Objects, func(obj manifest.Object) bool { return obj.ID() == ref.ID() })] = newer
		rev.Warnings = append(slices.Clip(rev.Warnings), fmt.Sprintf("%s stays as a later release left it: existing resources do not fit the older one", ref))
	}
	next := *d
	next.Revision = &rev
	return &next, len(unfit) > 0
}

package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// ErrBlocked marks what needs a person's decision, or a change on the cluster, before olmx can go on safely.
var ErrBlocked = errors.New("blocked")

// Blocked returns an error that reads as given and matches ErrBlocked.
func Blocked(format string, args ...any) error { return blocked{fmt.Errorf(format, args...)} }

type blocked struct{ error }

func (b blocked) Is(target error) bool { return target == ErrBlocked }
func (b blocked) Unwrap() error        { return b.error }

// Conflict is an object that the extension needs and someone else owns.
type Conflict struct {
	manifest.Ref
	Owner string
	// Adoptable says that the owner is no installer of operators, so the admin may let olmx take the object over.
	Adoptable bool
}

func (c Conflict) Error() string { return fmt.Sprintf("%s exists and belongs to %s", c.Ref, c.Owner) }

// Conflicts is a list of them.
type Conflicts []Conflict

// Err returns an error that names every conflict and the way out, or nil.
func (cs Conflicts) Err() error {
	if len(cs) == 0 {
		return nil
	}
	var lines []string
	for _, conflict := range cs {
		lines = append(lines, conflict.Error())
	}
	if slices.ContainsFunc(cs, func(c Conflict) bool { return c.Adoptable }) {
		lines = append(lines, `the annotation olmx.dev/adopt: "true" on the ClusterExtension lets olmx take over `+
			"what no other extension and no OLMv0 CSV owns")
	}
	return Blocked("%s", strings.Join(lines, "\n"))
}

// claim decides whether the extension may write obj, given what stands in its place. A refusal is a Conflict.
func (a *Applier) claim(ctx context.Context, target *Target, obj manifest.Object, current *live.Object, listed bool) (Action, error) {
	switch {
	case current == nil:
		return Create, nil
	case current.Deleting:
		return Await, nil
	case current.Owner == target.Extension && current.Fields == "":
		return Adopt, nil // Handed over by a migration, or restored from a backup.
	case current.Owner == target.Extension, listed && lostItsLabels(current):
		return Update, nil
	case current.Owner != "":
		return a.share(ctx, target, obj, current)
	}
	if owned, err := a.ownedByOLMv0(ctx, current); err != nil {
		return "", err
	} else if owned {
		return "", Conflict{Ref: obj.Ref, Owner: "OLMv0's ClusterServiceVersion " + current.OLMv0Owner + " (olmx migrate takes it over)"}
	}
	if target.Adopt || target.leftBehind(current) {
		return Adopt, nil
	}
	owner := current.Installer
	if extension, pkg, ok := strings.Cut(current.FormerOwner, "/"); ok {
		owner = fmt.Sprintf("the removed ClusterExtension %s, of the package %s", extension, pkg)
	}
	return "", Conflict{Ref: obj.Ref, Owner: owner, Adoptable: true}
}

// lostItsLabels reports whether olmx applied an object that someone has since stripped of its owner labels.
func lostItsLabels(obj *live.Object) bool {
	return obj.Owner == "" && obj.Fields != "" && obj.FormerOwner == ""
}

// leftBehind reports whether a removal left obj for this extension to pick up.
func (o Owner) leftBehind(obj *live.Object) bool {
	extension, pkg, _ := strings.Cut(obj.FormerOwner, "/")
	return pkg == o.Package && (extension == o.Extension || obj.Is(manifest.CRD))
}

func (a *Applier) ownedByOLMv0(ctx context.Context, obj *live.Object) (bool, error) {
	namespace, name, _ := strings.Cut(obj.OLMv0Owner, "/")
	if namespace == "" || name == "" {
		return false, nil
	}
	csv := manifest.Ref{APIVersion: "operators.coreos.com/v1alpha1", Kind: "ClusterServiceVersion", Namespace: namespace, Name: name}
	owner, err := a.direct().Get(ctx, csv)
	return owner != nil, err
}

// share lets several extensions use one ClusterRole, since many bundles ship the same metrics-reader.
func (a *Applier) share(ctx context.Context, target *Target, obj manifest.Object, current *live.Object) (Action, error) {
	conflict := Conflict{Ref: obj.Ref, Owner: "the ClusterExtension " + current.Owner}
	if !obj.Is(manifest.ClusterRole) {
		return "", conflict
	}
	sharing := slices.Contains(current.Sharers, target.Extension)
	if sharing && target.Settled {
		return Keep, nil
	}
	var want, got rbacv1.ClusterRole
	if err := obj.Into(&want); err != nil {
		return "", err
	}
	if _, err := a.Client.Get(ctx, obj.Ref, &got); err != nil {
		return "", err
	}
	if want.AggregationRule != nil {
		got.Rules = want.Rules
	}
	switch {
	case !equality.Semantic.DeepEqual(want.Rules, got.Rules) || !equality.Semantic.DeepEqual(want.AggregationRule, got.AggregationRule):
		conflict.Owner += ", with other rules"
		return "", conflict
	case sharing:
		return Keep, nil
	default:
		return Share, nil
	}
}

// findOwned returns those of the ledger's refs that exist and are still the extension's.
// It asks the server itself, since what it returns may be deleted.
func (a *Applier) findOwned(ctx context.Context, owner Owner, refs []manifest.Ref) ([]*live.Object, error) {
	found, errs := inParallel(refs, func(ref manifest.Ref) (*live.Object, error) { return a.direct().Get(ctx, ref) })
	return filter(found, func(obj *live.Object) bool {
		switch {
		case obj == nil:
			return false
		case isDependent(obj.Ref):
			return true
		default:
			return obj.Owner == owner.Extension || slices.Contains(obj.Sharers, owner.Extension) || lostItsLabels(obj)
		}
	}), errors.Join(errs...)
}

func (a *Applier) direct() live.Direct { return live.Direct{Client: a.Client} }

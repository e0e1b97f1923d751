package rollout

import (
	"context"
	"slices"

	"olmx.dev/olmx/internal/certs"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/release"
)

// record stores all that the next reconcile needs to finish this one's work, before any of that work is done.
func (e *Engine) record(ctx context.Context, rollout *Rollout) error {
	if err := e.key.store(ctx); err != nil {
		return err
	}
	rev := *rollout.Revision
	unlisted := slices.DeleteFunc(slices.Clone(rollout.Plan.Leftovers), func(ref manifest.Ref) bool { return slices.Contains(rev.Stale, ref) })
	rev.Stale = slices.Concat(rev.Stale, unlisted)
	var err error
	switch {
	case rollout.bundle != nil:
		err = e.Ledger.Append(ctx, &rev, rollout.bundle.Encode)
	case len(unlisted) > 0:
		err = e.Ledger.Amend(ctx, &rev)
	}
	if err != nil {
		return err
	}
	rollout.Revision, rollout.bundle = &rev, nil
	if rollout.authority == nil {
		return nil
	}
	return e.authorities.Save(ctx, certs.SecretName(rev.Extension), rollout.authority)
}

// settle marks the revision healthy, and drops from its inventory what has been pruned.
func (e *Engine) settle(ctx context.Context, rollout *Rollout, kept []manifest.Ref) error {
	rev := *rollout.Revision
	if rev.WasHealthy() && len(rev.Stale) == len(kept) {
		return nil
	}
	rev.State, rev.Stale = release.Deployed, kept
	if err := e.Ledger.Amend(ctx, &rev); err != nil {
		return err
	}
	rollout.Revision = &rev
	return nil
}

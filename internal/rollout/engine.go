// Package rollout is the cluster's half of the pipeline: from a bundle and a spec to a planned, checked and recorded
// revision, and from there to running pods. The controller runs all of it, and the CLI stops after Prepare.
package rollout

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/certs"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
	"olmx.dev/olmx/internal/preflight"
	"olmx.dev/olmx/internal/release"
	"olmx.dev/olmx/internal/render"
)

// Options configure an Engine. Only Client and Namespace are required.
type Options struct {
	Client *kube.Client
	// Namespace is the controller's own.
	Namespace    string
	CertProvider render.CertProvider
	Reader       live.Reader
	Catalogs     preflight.Offers
	Clock        clock.PassiveClock
}

// Engine rolls extensions out. Calls for different extensions may run at once.
type Engine struct {
	Options
	Ledger  *release.Ledger
	Applier *apply.Applier

	authorities certs.Store
	key         hashKey
}

// New returns an Engine.
func New(opts Options) *Engine {
	if opts.Reader == nil {
		opts.Reader = live.Direct{Client: opts.Client}
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	secrets := opts.Client.Typed.CoreV1().Secrets(opts.Namespace)
	return &Engine{
		Options:     opts,
		Ledger:      release.NewLedger(opts.Client, opts.Namespace),
		Applier:     &apply.Applier{Client: opts.Client, Reader: opts.Reader},
		authorities: certs.Store{Secrets: secrets},
		key:         hashKey{secrets: secrets},
	}
}

// Rollout is a revision, and the plan that takes the cluster there.
type Rollout struct {
	Revision *release.Revision
	Plan     *apply.Plan
	// Referenced lists the Secrets and ConfigMaps whose changes roll pods.
	Referenced []manifest.Ref
	// RenewAt and Expiry are zero without certificates.
	RenewAt, Expiry time.Time

	bundle    *bundle.Bundle // set while the revision is not recorded
	authority *certs.Authority
}

// Resume plans a revision that the ledger has already. It needs no bundle, and writes nothing.
func (e *Engine) Resume(ctx context.Context, ext *v1.ClusterExtension, head *release.Revision) (*Rollout, error) {
	return e.plan(ctx, ext, head, head.Inventory())
}

// plan adds to a revision's objects what only the cluster knows, and compares the result with the cluster.
func (e *Engine) plan(ctx context.Context, ext *v1.ClusterExtension, rev *release.Revision, inventory []manifest.Ref) (*Rollout, error) {
	key, err := e.key.get(ctx)
	if err != nil {
		return nil, err
	}
	rollout := &Rollout{Revision: rev}
	objects, err := e.withCertificates(ctx, rollout, rev.Objects)
	if err != nil {
		return nil, err
	}
	if objects, err = e.withContentHashes(ctx, rollout, objects, key); err != nil {
		return nil, err
	}
	rollout.Plan, err = e.Applier.Plan(ctx, apply.Target{
		Owner:         apply.Owner{Extension: rev.Extension, Package: rev.Bundle.Package},
		Namespace:     rev.Namespace,
		Objects:       objects,
		Inventory:     inventory,
		FixedReplicas: rev.FixedReplicas,
		Adopt:         ext.Annotations[v1.AnnotationAdopt] == "true",
		Settled:       rev.WasHealthy(),
		SecretKey:     key,
	})
	return rollout, err
}

// Advance records a rollout and applies as much of it as is safe now. When all is healthy and pruned, it marks the
// revision so. rollout.Revision is the ledger's head afterwards, unless its Number is 0.
func (e *Engine) Advance(ctx context.Context, rollout *Rollout) (apply.Progress, error) {
	if err := e.record(ctx, rollout); err != nil {
		return apply.Progress{}, err
	}
	if waiting, err := e.awaitOperatorConditions(ctx, rollout.Plan); len(waiting) > 0 || err != nil {
		return apply.Progress{Waiting: waiting}, err
	}
	progress, err := e.Applier.Apply(ctx, rollout.Plan)
	if err == nil && len(progress.Waiting) == 0 {
		err = e.settle(ctx, rollout, progress.Kept)
	}
	return progress, errors.Join(err, e.Ledger.Tidy(ctx, rollout.Revision))
}

// SecretDeleted tells the engine that a Secret of the controller's namespace has gone.
// It returns the extension that must be looked at again, if there is one.
func (e *Engine) SecretDeleted(name string) (string, bool) {
	if name == keySecret {
		e.key.lost()
	}
	return e.Ledger.Deleted(name)
}

// Package pipeline connects the two pure decisions to a cluster. Reconcile carries out what they decide, and Forecast
// runs the same two and writes nothing.
package pipeline

import (
	"cmp"
	"context"
	"sync"

	"k8s.io/utils/clock"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/cluster/apply"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/cluster/observe"
	"olmx.dev/olmx/internal/cluster/verify"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/signature"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/render"
)

// Options configure a Pipeline. It needs a Namespace, and either a Client or a Cluster.
type Options struct {
	Client *kube.Client
	// Identity is for a pipeline without a Client. Otherwise it is the client's.
	Identity manifest.Identity
	// Cluster stands in for the one that Client talks to.
	Cluster Cluster
	// Namespace is the controller's own.
	Namespace    string
	CertProvider render.CertProvider
	Catalogs     *catalog.Store
	// AppliedPolicies are taken to be on the cluster, in place of any of their names.
	AppliedPolicies []*v1alpha1.ClusterExtensionPolicy
	// AssumesRequirements is for a forecast without a cluster, where nobody knows what is there already.
	AssumesRequirements bool
	Cache               *ledger.Cache
	// Pull gets a bundle that the ledger lacks, on behalf of an extension. It may answer plan.ErrPulling.
	Pull func(ctx context.Context, ext *v1.ClusterExtension, ref string) (Pulled, error)
	// Verify checks an image's signatures. It may answer plan.ErrPulling. Without it, only recorded signers count.
	Verify func(
		ctx context.Context, ext *v1.ClusterExtension, ref string, policy *v1.Verification,
	) (signature.Verdict, error)
	// TrustedRoot, if set, returns a hash of the present one. A signer that was checked against another is checked again.
	TrustedRoot func() string
	Reader      observe.Reader
	Clock       clock.PassiveClock
	// InCluster says that this process can reach the cluster's Services.
	InCluster bool
}

// Pipeline takes extensions to their specs. Calls for different extensions may run at once.
type Pipeline struct {
	Options
	// These are nil without a Client.
	Ledger   *ledger.Ledger
	Observer *observe.Observer
	Verifier *verify.Verifier
	applier  *apply.Applier

	// shortcut, if set, answers some needs of a forecast without fetching them.
	shortcut func(context.Context, *session, choose.Need) (choose.Fact, bool)
	// remembered holds a factCache for each extension.
	remembered sync.Map
	commits    commitLog
}

// New returns a Pipeline.
func New(opts Options) *Pipeline {
	opts.Clock = cmp.Or[clock.PassiveClock](opts.Clock, clock.RealClock{})
	opts.Catalogs = cmp.Or(opts.Catalogs, catalog.NewStore())
	p := &Pipeline{Options: opts}
	if opts.Client == nil {
		return p
	}
	p.Identity = opts.Client.Identity
	p.Reader = cmp.Or[observe.Reader](opts.Reader, observe.Direct{Client: opts.Client})
	p.Ledger = cmp.Or(opts.Cache, ledger.NewCache()).Ledger(opts.Client, opts.Namespace)
	p.Observer = &observe.Observer{Client: opts.Client, Reader: p.Reader, Ledger: p.Ledger}
	p.Verifier = &verify.Verifier{Client: opts.Client, Namespace: opts.Namespace}
	p.applier = &apply.Applier{Client: opts.Client, Reader: p.Reader, Ledger: p.Ledger, InCluster: opts.InCluster}
	p.Cluster = cmp.Or[Cluster](opts.Cluster, liveCluster{p.Observer, p.Verifier, p.applier, p.Clock})
	return p
}

// Forget drops what is held for an extension that has gone.
func (p *Pipeline) Forget(extension string) {
	if p.applier != nil {
		p.applier.Forget(extension)
	}
	p.remembered.Delete(extension)
}

package extension

import (
	"cmp"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/release"
	"olmx.dev/olmx/internal/render/config"
)

// outcome is all that one reconcile has found. The status is a pure function of it.
type outcome struct {
	head *release.Revision
	// current says that head has the spec's config, and a bundle that the spec allows.
	current bool
	// refusal is why the chosen bundle, with the spec's config, did not become the head.
	refusal error
	// err is why the head could not be applied or removed.
	err error

	waiting []apply.Wait
	since   time.Time // when the waiting began

	// provisional says that the catalogs are loading, as they are at each start.
	provisional      bool
	paused, removing bool
	warnings         []string
	// advice is nil while the catalogs are not known, and the status then keeps what they said last.
	advice          *advice
	renewAt, expiry time.Time
}

// advice is what the catalogs say about an extension.
type advice struct {
	upgradeAvailable string
	// deprecations is nil when no catalog has the package.
	deprecations *catalog.Deprecations
}

func (o outcome) problem() error { return cmp.Or(o.refusal, o.err) }

func (o outcome) removed() bool { return !o.paused && o.err == nil && len(o.waiting) == 0 }

func (o outcome) healthy() bool {
	return o.head != nil && o.head.WasHealthy() && o.err == nil && len(o.waiting) == 0
}

// classify turns an error into the reason of Progressing, and says whether trying again may help.
func classify(err error) (reason string, retry bool) {
	switch {
	case err == nil:
		return v1.ReasonSucceeded, false
	case errors.Is(err, errPulling):
		return v1.ReasonRollingOut, false // The pull's end wakes the extension.
	case errors.Is(err, config.ErrInvalid):
		return v1.ReasonInvalidConfiguration, false // Only an edit of the spec can mend it.
	case errors.Is(err, apply.ErrBlocked), errors.Is(err, crd.ErrStorageVersionDropped), errors.Is(err, crd.ErrRewrite),
		errors.Is(err, bundle.ErrInvalid), errors.Is(err, image.ErrInvalid), apierrors.IsInvalid(err):
		return v1.ReasonBlocked, true // The cluster, or what a tag names, may change under the same spec.
	default:
		return v1.ReasonRetrying, true
	}
}

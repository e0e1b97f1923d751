package release

import (
	"slices"

	"github.com/blang/semver/v4"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
)

// History is what is known of an extension's earlier rollouts.
type History struct {
	// Head is nil for a new extension, and for one whose ledger is lost or is from before a restore.
	Head *Revision
	// Amended says that Head has more than the ledger does.
	Amended bool
	Notes   Notes

	// Installed is the bundle that was healthy last. It has no digest when only the status remembers it.
	Installed *Bundle
	// InstalledRevision is its number, if that is known, and InstalledRequires what it needs of others.
	InstalledRevision int
	InstalledRequires []v1.Requirement
	// InstalledDefaults is its DefaultsHash.
	InstalledDefaults string
	// Config and Defaults are those that the newest revision has, if KnowsConfig.
	Config, Defaults []byte
	KnowsConfig      bool

	// Inventory lists what earlier rollouts may have put on the cluster.
	Inventory []manifest.Ref
	// Stored lists the BundleID of each bundle in the ledger, and Healthy of each that has been healthy.
	Stored, Healthy []string

	// Marker is the extension's own, and Orphans are those that removed extensions have left for its namespace.
	// Both are read only while there is no Head.
	Marker  *Marker
	Orphans []Marker
	// Damage says what is wrong with a ledger that should have a Head.
	Damage string
}

// Previous returns the last healthy revision, or nil.
func (h History) Previous() *Installed {
	if h.Installed == nil {
		return nil
	}
	return &Installed{
		Revision: h.InstalledRevision, Bundle: *h.Installed, Requires: h.InstalledRequires, DefaultsHash: h.InstalledDefaults,
	}
}

// HasBundle reports whether the ledger holds the bundle with this digest.
func (h History) HasBundle(digest string) bool { return slices.Contains(h.Stored, BundleID(digest)) }

// WasHealthy reports whether a revision of the bundle with this digest has been healthy.
func (h History) WasHealthy(digest string) bool { return slices.Contains(h.Healthy, BundleID(digest)) }

// Trace is what the ledger, or else a marker, says of an extension. It is there whether or not the extension is.
type Trace struct {
	Extension, Namespace string
	Bundle               Bundle
	// Requires has the needs of the newest revision, and of the last healthy one.
	Requires []v1.Requirement
	Notes    Notes
	// Config is the newest revision's, if KnowsConfig.
	Config      []byte
	KnowsConfig bool
	// WasInstalled says that the ledger has a healthy revision.
	WasInstalled bool
}

// Trace sums a head up.
func (r *Revision) Trace() Trace {
	trace := Trace{
		Extension: r.Extension, Namespace: r.Namespace, Bundle: r.Bundle, Requires: r.Candidate().Requires,
		Notes: r.Notes, Config: r.Config, KnowsConfig: true, WasInstalled: r.Installed() != nil,
	}
	if installed := r.Installed(); installed != nil {
		for _, requirement := range installed.Requires {
			if !slices.Contains(trace.Requires, requirement) {
				trace.Requires = append(slices.Clip(trace.Requires), requirement)
			}
		}
	}
	return trace
}

// Candidate is a bundle that an extension may run.
type Candidate struct {
	// Bundle has a digest once it has been pulled. Before that it has only what the spec and the catalog say.
	Bundle `json:"bundle"`
	// Requires is what it is known to need so far.
	Requires []v1.Requirement `json:"requires,omitempty"`
}

// Candidate returns the revision's bundle.
func (r *Revision) Candidate() Candidate {
	if r.Requires == nil {
		return Candidate{Bundle: r.Bundle}
	}
	return Candidate{r.Bundle, *r.Requires}
}

// CompareVersions takes versions that the loader has checked.
func CompareVersions(a, b string) int {
	first, _ := semver.ParseTolerant(a)
	second, _ := semver.ParseTolerant(b)
	return first.Compare(second)
}

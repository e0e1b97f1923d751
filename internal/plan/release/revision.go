// Package release describes what an extension has run: each change of its bundle or config is a revision.
package release

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
)

// Format is the version of the stored form.
const Format = 1

// Revision is one bundle with one config, and the objects that they became.
// The ledger shares the ones that it returns: change a copy.
type Revision struct {
	Number  int       `json:"-"`
	State   State     `json:"-"`
	Created time.Time `json:"-"`

	Record
	Config  json.RawMessage   `json:"config,omitempty"`
	Objects []manifest.Object `json:"objects,omitempty"`
	// Only a chart has these.
	Hooks   []Hook  `json:"hooks,omitempty"`
	Secrets Secrets `json:"-"`
}

// State says how far a revision came.
type State string

// The states of a revision.
const (
	Pending    State = "pending"    // the newest, and not healthy yet
	Deployed   State = "deployed"   // the last that was healthy
	Superseded State = "superseded" // healthy in its time
	Failed     State = "failed"     // given up for a later one
)

// Record is what olmx needs, beside the objects, to repair and remove a revision without its bundle.
type Record struct {
	Format    int       `json:"format"`
	Extension string    `json:"extension"`
	UID       types.UID `json:"uid"`
	// Generation is that of the spec which led to the revision.
	Generation   int64    `json:"generation"`
	Namespace    string   `json:"namespace"`
	Bundle       Bundle   `json:"bundle"`
	Channels     []string `json:"channels,omitempty"`
	CertProvider string   `json:"certProvider,omitempty"`
	// Defaults are the policies' that it was rendered with, and DefaultsHash stands for them in the status.
	Defaults     json.RawMessage `json:"defaults,omitempty"`
	DefaultsHash string          `json:"defaultsHash,omitempty"`
	// Inputs is a hash of all that the objects were rendered from. The first release of olmx wrote none.
	Inputs string `json:"inputs,omitempty"`
	// Previous is the last revision that was healthy before this one.
	Previous *Installed `json:"previous,omitempty"`
	// Stale lists what earlier revisions had, this one lacks, and has not been pruned.
	Stale []manifest.Ref `json:"stale,omitempty"`
	// Requires is what the bundle needs of others. The first release of olmx wrote none.
	Requires *[]v1.Requirement `json:"requires,omitempty"`
	// MaxOpenShiftVersion is the bundle's property of that name.
	MaxOpenShiftVersion string `json:"maxOpenShiftVersion,omitempty"`
	// Cause says what led to the revision, and Manager is the field manager that asked for it, if one did.
	Cause   string `json:"cause,omitempty"`
	Manager string `json:"manager,omitempty"`
	// Failure says why a revision never got healthy. It is written when the next one follows it.
	Failure string `json:"failure,omitempty"`
	Notes   Notes  `json:"notes,omitzero"`
	// RolledBack is only read: it is where revisions without Notes have the failure that they returned from.
	RolledBack *Failure `json:"rolledBack,omitempty"`
	// Predecessors names the removed extensions whose operator this one has adopted. What they left is in Stale.
	Predecessors []string `json:"predecessors,omitempty"`

	Certificates    []Certificate    `json:"certificates,omitempty"`
	FixedReplicas   []string         `json:"fixedReplicas,omitempty"`
	RolloutOnChange *RolloutOnChange `json:"rolloutOnChange,omitempty"`
	// CarriedReplicas has the replicas that others gave the Deployments which this revision replaces.
	CarriedReplicas map[string]int32 `json:"carriedReplicas,omitempty"`
	// CommonLabels go on the certificates' Secrets too.
	CommonLabels map[string]string `json:"commonLabels,omitempty"`
	// NamespaceLabels is nil until a revision has some. From then on it is at least empty, since old ones must be
	// taken off.
	NamespaceLabels   map[string]string  `json:"namespaceLabels,omitzero"`
	Warnings          []string           `json:"warnings,omitempty"`
	OperatorCondition *OperatorCondition `json:"hold,omitempty"`
	Chart             *Chart             `json:"chart,omitempty"`
}

// OperatorCondition is a copy of one that forbids upgrades. The ledger has it since that object goes with OLMv0's CRDs.
type OperatorCondition struct {
	UID        types.UID          `json:"uid"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Overrides  []metav1.Condition `json:"overrides,omitempty"`
}

// Bundle identifies a bundle.
type Bundle struct {
	Package string `json:"package"`
	Name    string `json:"name"`
	Version string `json:"version"`
	Release string `json:"release,omitempty"`
	// Image is the reference that the spec or the catalog gave, and Pinned is what it resolved to.
	Image  string `json:"image"`
	Pinned string `json:"pinned"`
	Digest string `json:"digest"`
	// Signer is the key or identity that has signed that digest, or a catalog which names it.
	Signer string `json:"signer,omitempty"`
}

// Installed is a revision that has been healthy.
type Installed struct {
	Revision int    `json:"revision"`
	Bundle   Bundle `json:"bundle"`
	// Requires is what it needs of others.
	Requires     []v1.Requirement `json:"requires,omitempty"`
	DefaultsHash string           `json:"defaultsHash,omitempty"`
}

// Certificate names a Secret that olmx fills, and the Service that it is for.
type Certificate struct {
	Secret  string `json:"secret"`
	Service string `json:"service"`
}

// RolloutOnChange is present when pods roll with the Secrets and ConfigMaps that they use.
type RolloutOnChange struct {
	Ignore []string `json:"ignore,omitempty"`
}

// Installed returns the last healthy revision up to r, or nil. r may be nil.
func (r *Revision) Installed() *Installed {
	switch {
	case r == nil:
		return nil
	case r.WasHealthy():
		return &Installed{
			Revision: r.Number, Bundle: r.Bundle, Requires: r.Candidate().Requires, DefaultsHash: r.DefaultsHash,
		}
	default:
		return r.Previous
	}
}

// Before returns the state of a revision that head has followed.
func (s State) Before(head *Revision) State {
	switch {
	case s == Pending:
		return Failed
	case s == Deployed && head.State == Deployed:
		return Superseded
	default:
		return s
	}
}

// Summary returns what anyone may know of r.
func (r *Revision) Summary() v1.RevisionSummary {
	return v1.RevisionSummary{
		Revision: int64(r.Number), State: string(r.State), Bundle: v1.BundleMetadata{
			Name: r.Bundle.Name, Version: r.Bundle.Version, Release: r.Bundle.Release,
		},
		Image: r.Bundle.Pinned, Created: metav1.NewTime(r.Created.Truncate(time.Second)), Cause: r.Cause, Manager: r.Manager,
		Failure: r.Failure,
	}
}

// WasHealthy reports whether r's rollout came to its end.
func (r *Revision) WasHealthy() bool { return r.State == Deployed || r.State == Superseded }

// Inventory lists all that may be on the cluster because of r and the revisions before it. r may be nil.
func (r *Revision) Inventory() []manifest.Ref {
	if r == nil {
		return nil
	}
	refs := slices.Clone(r.Stale)
	for _, obj := range r.AllObjects() {
		refs = append(refs, obj.Ref)
	}
	for _, cert := range r.Certificates {
		refs = append(refs, cert.Ref(r.Namespace))
	}
	if anchor, added := r.Anchor(); added {
		refs = append(refs, anchor)
	}
	return refs
}

// Object returns r's object with this identity. r may be nil.
func (r *Revision) Object(ref manifest.Ref) (manifest.Object, bool) {
	if r != nil {
		if i := slices.IndexFunc(r.Objects, func(obj manifest.Object) bool { return obj.ID() == ref.ID() }); i >= 0 {
			return r.Objects[i], true
		}
	}
	return manifest.Object{}, false
}

// With returns a copy of r in which obj stands in for the object of its identity, and a warning says why.
func (r *Revision) With(obj manifest.Object, warning string) *Revision {
	changed := *r
	changed.Objects, changed.Warnings = slices.Clone(r.Objects), append(slices.Clip(r.Warnings), warning)
	for i := range changed.Objects {
		if changed.Objects[i].ID() == obj.ID() {
			changed.Objects[i] = obj
		}
	}
	return &changed
}

// Ref names the certificate's Secret.
func (c Certificate) Ref(namespace string) manifest.Ref {
	return manifest.Ref{APIVersion: "v1", Kind: manifest.Secret.Kind, Namespace: namespace, Name: c.Secret}
}

// BundleID is the name under which a bundle is stored.
func BundleID(digest string) string { return "bundle" + manifest.HashSuffix(digest, 10) }

// Normalize gives each object the bytes that it will have when it is read back, so that both have one stamp.
func Normalize(objects []manifest.Object) ([]manifest.Object, error) {
	normal := make([]manifest.Object, len(objects))
	var compact bytes.Buffer
	for i, obj := range objects {
		if !isCompact(obj.Body) { // Most are, and go on sharing the bundle's memory.
			compact.Reset()
			if err := json.Compact(&compact, obj.Body); err != nil {
				return nil, fmt.Errorf("encode %s: %w", obj.Ref, err)
			}
			obj.Body = bytes.Clone(compact.Bytes())
		}
		normal[i] = obj
	}
	return normal, nil
}

// isCompact reports whether JSON has no space outside its strings. It is much quicker than json.Compact.
func isCompact(data []byte) bool {
	inString := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case c == '\\':
			i++
		case c <= ' ' && !inString:
			return false
		}
	}
	return len(data) > 0 && !inString
}

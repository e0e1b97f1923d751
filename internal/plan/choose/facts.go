package choose

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/plan/review"
)

// NeedKind is a kind of fact.
type NeedKind string

// The kinds of fact. Each names the field of Fact that answers it.
const (
	NeedExtensions   NeedKind = "Extensions"      // all of the cluster's
	NeedHistory      NeedKind = "History"         // of Extension
	NeedHealthy      NeedKind = "Healthy"         // Extension's revisions that were healthy, the newest first
	NeedDependents   NeedKind = "Dependents"      // as Traces: all that have requirements
	NeedTraces       NeedKind = "Traces"          // all that the ledger and the markers know of
	NeedAPI          NeedKind = "API"             // who serves API
	NeedForeign      NeedKind = "ForeignVersions" // of Package, that OLMv0 or OLMv1 runs
	NeedChart        NeedKind = "Chart"           // the highest version in the range that Package names
	NeedClusterRoles NeedKind = "ClusterRoles"
	NeedAccount      NeedKind = "Account"    // what Extension's spec.serviceAccount may do in Namespace
	NeedSignatures   NeedKind = "Violations" // of the policies' signers, by Target
	NeedRelease      NeedKind = "Release"    // what Target's bundle is, and requires
	NeedFootprint    NeedKind = "Footprint"  // of Target, once it is rendered
	NeedRollout      NeedKind = "Rollout"    // whether Target could be rolled out, after Earlier
)

// Need asks for one fact.
type Need struct {
	Kind      NeedKind
	Extension *v1.ClusterExtension
	Target    Target
	// Earlier are the targets that the extension is taken to have rolled out by then.
	Earlier []Target
	API     schema.GroupVersionKind
	Package string
	// Since is set where an older answer will not do.
	Since     time.Time
	Namespace string
}

// Key is equal only for needs that have the same answer.
func (n Need) Key() string {
	key := make([]byte, 0, 256)
	add := func(parts ...string) {
		for _, part := range parts {
			key = append(append(key, part...), ' ')
		}
	}
	addTarget := func(target *Target) {
		add(cmp.Or(target.Digest, target.Image), strconv.FormatBool(target.AsRecorded))
		key = appendSum(appendSum(key, target.Config), target.Defaults)
	}
	add(string(n.Kind), n.Namespace, n.Package, n.API.Group, n.API.Version, n.API.Kind)
	if n.Extension != nil {
		add(n.Extension.Name)
	}
	for i := range n.Earlier {
		addTarget(&n.Earlier[i])
	}
	addTarget(&n.Target)
	return string(key)
}

// appendSum keeps a key short, whatever the size of a config.
func appendSum(key, config []byte) []byte {
	if len(config) > 0 {
		sum := sha256.Sum256(config)
		key = append(key, sum[:]...)
	}
	return append(key, ' ')
}

// Fact answers a Need. It has either a Problem, or the field that the need's kind names.
type Fact struct {
	Problem *Problem

	Extensions      []*v1.ClusterExtension
	History         release.History
	Healthy         []*release.Revision
	Traces          []release.Trace
	API             API
	ForeignVersions []string
	ClusterRoles    []*rbacv1.ClusterRole
	Account         Account
	Violations      []v1.PolicyViolation
	Release         *Release
	Footprint       *review.Footprint
	Rollout         Rollout
	Chart           chart.Ref
}

// Facts are by Need.Key.
type Facts map[string]Fact

// API says whether the cluster serves an API, and which extension's it is, if any.
type API struct {
	Served bool
	Owner  string
}

// Release is what a bundle is, whatever its config.
type Release struct {
	// Candidate has a digest, unless only the status remembers the bundle.
	release.Candidate
	// APIs are those that it serves. They are nil if its bundle cannot be had.
	APIs []schema.GroupVersionKind
	// OwnNamespaceOnly says that it cannot watch all namespaces, but can watch its own.
	OwnNamespaceOnly bool

	// recorded has the objects of the newest revision, in place of APIs. To read those from large CRDs takes
	// milliseconds, and only a requirement asks for them.
	recorded []manifest.Object
	// properties are those that the catalogs give it beyond its package and its APIs.
	properties []bundle.Property
}

func (r *Release) servedAPIs() []schema.GroupVersionKind {
	if r.recorded != nil {
		r.APIs, r.recorded = review.ServedAPIs(r.recorded), nil
	}
	return r.APIs
}

// Rollout is what the rollout planner and the API server make of a target.
type Rollout struct {
	// New says that it would be a new revision, and Pending that its pods are not all ready now.
	New, Pending bool
	// Rewrites says that an object on the cluster was applied in another form than the target has.
	Rewrites bool
}

// ProblemKind says what a problem means for the decision, and who or what can end it.
type ProblemKind string

// The kinds of problem.
const (
	Fetching      ProblemKind = "Fetching"      // A pull is under way.
	Loading       ProblemKind = "Loading"       // A catalog is about to be served.
	Waiting       ProblemKind = "Waiting"       // Another extension is at work.
	Unavailable   ProblemKind = "Unavailable"   // A read has failed, or no catalog has an answer.
	Unmet         ProblemKind = "Unmet"         // The cluster lacks a requirement.
	InvalidConfig ProblemKind = "InvalidConfig" // Only an edit of the config helps.
	Blocked       ProblemKind = "Blocked"       // A person, or a change on the cluster, is needed.
	Unreadable    ProblemKind = "Unreadable"    // Blocked by a dead conversion webhook, which a new config may fix.
	OnHold        ProblemKind = "OnHold"        // Decision.Hold says what ends it.
)

// Problem is why something cannot happen now.
type Problem struct {
	Kind ProblemKind
	Err  error
}

func (p *Problem) Error() string { return p.Err.Error() }

func (p *Problem) Unwrap() error { return p.Err }

// OfKind reports whether there is a problem, and it has one of the kinds.
func (p *Problem) OfKind(kinds ...ProblemKind) bool {
	return p != nil && slices.Contains(kinds, p.Kind)
}

// IsRefusal reports whether a problem is a judgement of the spec, and will not pass by itself.
func (p *Problem) IsRefusal() bool { return p.OfKind(InvalidConfig, Blocked, Unreadable) }

// isMomentary reports whether a problem ends within moments, so that nothing should be decided on it.
func (p *Problem) isMomentary() bool { return p.OfKind(Fetching, Loading) }

func problemf(kind ProblemKind, format string, args ...any) *Problem {
	return &Problem{kind, fmt.Errorf(format, args...)}
}

func waiting(format string, args ...any) *Problem { return problemf(Waiting, format, args...) }

// of words another extension's problem for the subject. A config that the subject's admin did not write only blocks it.
func (p *Problem) of(name string) *Problem {
	if p.Kind == InvalidConfig {
		return problemf(Blocked, "%s has to move too, and its config is refused: %s", name, p.Error())
	}
	return problemf(p.Kind, "%s has to move too: %w", name, p.Err)
}

var notFetched = &Problem{Fetching, errors.New("not fetched yet")}

// ask returns a fact. If it is not known yet, it adds the need to the decision, and answers with a problem that ends
// the search.
func (c *chooser) ask(need Need) Fact {
	key := need.Key()
	if fact, known := c.Facts[key]; known {
		if fact.Problem.OfKind(Fetching) {
			c.fetching = fact.Problem
		}
		return fact
	}
	// Only the first is asked for, since the others were reached without it.
	if len(c.decision.Needs) == 0 {
		c.decision.Needs = []Need{need}
	}
	return Fact{Problem: notFetched}
}

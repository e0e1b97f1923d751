package pipeline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/policy"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/plan/review"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/render/config"
)

// session gathers the facts for one decision.
type session struct {
	*Pipeline
	choose.Group
	cluster Cluster
	// history is the subject's.
	history release.History
	// began is the commit log's time before the first read.
	began uint64

	// asked has the needs that were answered, and plans the rollout plans that were made for them.
	asked []choose.Need
	plans map[string]*plan.Plan
	cache *factCache
	// bundles has those that were loaded last, by digest.
	bundles map[string]render.Source
}

func (p *Pipeline) newSession(ctx context.Context, cluster Cluster, ext *v1.ClusterExtension) (_ *session, err error) {
	s := &session{
		Pipeline: p, cluster: cluster, began: p.commits.now(),
		plans: map[string]*plan.Plan{}, bundles: map[string]render.Source{},
	}
	s.Group = choose.Group{
		Subject: ext, Catalogs: p.Catalogs, Now: p.Clock.Now(), Facts: choose.Facts{},
		AssumesRequirements: p.AssumesRequirements,
	}
	if s.Moves, err = cluster.Moves(ctx); err != nil {
		return nil, err
	}
	policies, err := cluster.Policies(ctx)
	if err != nil {
		return nil, err
	}
	s.Policies = policy.NewSet(slices.Concat(p.AppliedPolicies, policies)...)
	s.cache = p.cacheOf(ext, s.Policies)
	if s.history, err = cluster.History(ctx, ext); err != nil {
		return nil, err
	}
	s.Facts[choose.Need{Kind: choose.NeedHistory, Extension: ext}.Key()] = choose.Fact{History: s.history}
	if ext.DeletionTimestamp != nil {
		s.Subject, err = cluster.AsDeleted(ctx, ext)
	}
	return s, err
}

// answer asks a pure question, fetches what that needs, and asks again.
func answer[Answer any](ctx context.Context, s *session, ask func(choose.Group) (Answer, []choose.Need)) Answer {
	defer s.remember()
	for {
		found, needs := ask(s.Group)
		if len(needs) == 0 {
			return found
		}
		for _, need := range needs {
			fact, cached := s.cache.get(ctx, s.cluster, need, s.Now)
			if !cached {
				var err error
				fact, err = s.fetch(ctx, need)
				fact.Problem = ProblemOf(err)
				s.cache.put(need, fact, s.Now)
			}
			s.Facts[need.Key()], s.asked = fact, append(s.asked, need)
		}
	}
}

func (s *session) fetch(ctx context.Context, need choose.Need) (fact choose.Fact, err error) {
	switch need.Kind {
	case choose.NeedExtensions:
		fact.Extensions, err = s.cluster.Extensions(ctx)
	case choose.NeedHistory:
		fact.History, err = s.cluster.History(ctx, need.Extension)
	case choose.NeedHealthy:
		fact.Healthy, err = s.cluster.Revisions(ctx, need.Extension.Name)
		fact.Healthy = slices.DeleteFunc(fact.Healthy, func(rev *release.Revision) bool { return !rev.WasHealthy() })
	case choose.NeedDependents, choose.NeedTraces:
		fact.Traces, err = s.cluster.Traces(ctx, need.Kind == choose.NeedDependents)
	case choose.NeedAPI:
		fact.API, err = s.cluster.API(ctx, need.API)
	case choose.NeedForeign:
		fact.ForeignVersions, err = s.cluster.ForeignVersions(ctx, need.Package)
	case choose.NeedClusterRoles:
		fact.ClusterRoles, err = s.cluster.ClusterRoles(ctx)
	case choose.NeedChart:
		fact.Chart, err = s.findChart(ctx, need)
	case choose.NeedAccount:
		fact.Account, err = s.cluster.Account(ctx, need.Extension, need.Namespace)
	case choose.NeedSignatures:
		_, fact.Violations, err = s.checkSignatures(ctx, need.Extension, need.Target.Bundle)
	case choose.NeedRelease:
		fact.Release, err = s.release(ctx, need.Extension, need.Target.Candidate)
	case choose.NeedFootprint:
		var desired *plan.Desired
		if desired, err = s.desire(ctx, need.Extension, need.Target); err == nil {
			fact.Footprint, err = review.FootprintOf(desired.Revision)
		}
	case choose.NeedRollout:
		var steps *plan.Plan
		steps, err = s.rollout(ctx, need)
		if steps != nil {
			fact.Rollout = choose.Rollout{New: steps.IsNew(), Pending: len(steps.Pending()) > 0, Rewrites: steps.Rewrites()}
		}
	default:
		err = fmt.Errorf("unknown need %s", need.Kind)
	}
	return fact, err
}

// ProblemOf is the one place where the kind of an error becomes something that a decision may go by.
func ProblemOf(err error) *choose.Problem {
	if problem, ok := errors.AsType[*choose.Problem](err); ok {
		return problem
	}
	kind := choose.Unavailable
	switch {
	case err == nil:
		return nil
	case errors.Is(err, plan.ErrPulling):
		kind = choose.Fetching
	case errors.Is(err, catalog.ErrLoading):
		kind = choose.Loading
	case errors.Is(err, config.ErrInvalid):
		kind = choose.InvalidConfig
	case errors.Is(err, plan.ErrUnreadable):
		kind = choose.Unreadable
	case plan.IsBlocked(err):
		kind = choose.Blocked
	case errors.Is(err, choose.ErrUnmet):
		kind = choose.Unmet
	}
	return &choose.Problem{Kind: kind, Err: err}
}

// rollout plans a target, once.
func (s *session) rollout(ctx context.Context, need choose.Need) (*plan.Plan, error) {
	if steps, planned := s.plans[need.Key()]; planned {
		return steps, nil
	}
	desired, err := s.desire(ctx, need.Extension, need.Target)
	if err != nil {
		return nil, err
	}
	var earlier []*release.Revision
	for i, target := range need.Earlier {
		before, err := s.rollout(ctx, choose.Need{
			Kind: choose.NeedRollout, Extension: need.Extension, Target: target, Earlier: need.Earlier[:i],
		})
		if before == nil {
			return nil, err
		}
		earlier = append(earlier, before.Revision)
	}
	steps, err := s.cluster.Plan(ctx, desired, earlier)
	if err == nil {
		s.plans[need.Key()] = steps
	}
	return steps, config.Redact(err, desired.Hidden())
}

// historyOf returns a history that the decision has asked for.
func (s *session) historyOf(ext *v1.ClusterExtension) release.History {
	return s.Facts[choose.Need{Kind: choose.NeedHistory, Extension: ext}.Key()].History
}

// related names the other extensions whose histories were read.
func (s *session) related() []string {
	names := map[string]bool{}
	for _, need := range s.asked {
		if need.Kind == choose.NeedHistory {
			names[need.Extension.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (s *session) isFetching() bool {
	return slices.ContainsFunc(s.asked, func(need choose.Need) bool {
		return s.Facts[need.Key()].Problem.OfKind(choose.Fetching)
	})
}

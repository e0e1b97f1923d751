package choose

import (
	"cmp"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/plan/review"
)

// Forecast is the whole way from what runs to what the subject's spec asks for, while nothing else changes.
type Forecast struct {
	// Decision is what happens first.
	Decision
	// Moves follow one another. The last may break dependents, and is then held.
	Moves []Move
	// Changes has what they do to each extension. The subject's is the first, and is there even if its bundle stays.
	Changes []Change
	// End says why the way ends early, and Refused is the step that it is about, if any.
	End     *Problem
	Refused *Step
	// NeedsApproval says that a policy may hold one of the moves until it is approved.
	NeedsApproval bool
	// Windows are those that the first move must start in.
	Windows []*v1.UpgradeWindow
	// Removed names the dependencies that go with a removal, or that nothing needs after the moves.
	Removed []string
	// DependentsMove is one that a dependent would start at once, and that takes the subject elsewhere than Moves do.
	DependentsMove *release.Move
	// Gone has the requirements of a rollback's release whose providers have been removed since it ran.
	Gone []v1.Requirement
}

// Foresee returns the moves that Choose would make one after the other, if no policy held them.
func Foresee(group Group) Forecast {
	c := newChooser(group, true)
	c.decide()
	forecast := Forecast{Decision: c.decision}
	switch {
	case len(c.decision.Needs) > 0:
	case c.decision.Outcome == Remove && c.self.Spec.DeletionPolicy != v1.DeletionPolicyOrphan:
		forecast.Removed = c.unneeded(func(dependent, _ *member) bool { return dependent == c.self })
	case c.decision.Outcome != Remove:
		c.foresee(&forecast)
		forecast.DependentsMove = c.dependentsMove(&forecast)
	}
	if len(c.decision.Needs) > 0 {
		return Forecast{Decision: Decision{Needs: c.decision.Needs}}
	}
	return forecast
}

func (c *chooser) foresee(f *Forecast) {
	wanted, problem := c.wanted(c.self, c.self.History.Installed)
	f.Catalog, f.Catalog.Problem = wanted.report, problem
	f.Skippable = cmp.Or(f.Skippable, c.self.failedVersion())
	if problem != nil && c.decision.Outcome == FallBack && c.decision.Problem == nil {
		wanted.Candidate, problem = c.decision.Target.Candidate, nil
	}
	var next *Release
	if problem == nil {
		next, problem = c.release(c.self, wanted.Candidate)
	}
	f.End = problem
	if problem != nil {
		return
	}
	switch installed := c.self.History.Installed; {
	case c.self.isRollback(next.Bundle):
		c.foreseeRollback(f, next)
	case sameBundle(installed, next.Bundle):
		f.Moves = []Move{c.moveInPlace(next)}
	default:
		f.Moves, f.End = c.movesFrom(next, maxPath)
	}
	for _, move := range f.Moves {
		approval := c.policyOf(c.membersOfMove(move)...).approval
		f.NeedsApproval = f.NeedsApproval || slices.Index(strictness, approval) > 0
	}
	f.Windows = c.policyOf(c.membersOfMove(f.Moves[0])...).windows
	c.checkAll(f)
	if f.End.OfKind(Blocked) && f.Refused != nil && f.Refused.member == c.self {
		f.End = cmp.Or(c.waitForReplaced(next.Package), f.End)
	}
	c.compareAll(f)
	if f.End == nil {
		f.Removed = c.unneededAfter(f.Moves)
	}
}

// foreseeRollback adds the way to an older release, and then the install of any dependency that has gone since.
func (c *chooser) foreseeRollback(f *Forecast, older *Release) {
	back, d := c.moveBack(older), c.newDraft()
	f.Moves = []Move{back}
	for _, step := range back.Steps {
		d.releases[step.Extension.Name] = step.To
	}
	if mismatches, _ := d.mismatches(older); len(mismatches) > 0 {
		return
	}
	f.Gone = d.gone(older.Requires)
	if len(f.Gone) == 0 {
		return
	}
	provided, problem := d.search(c.self, func(try *draft) *Problem { return try.provideAll(c.self, older) })
	if problem == nil && len(provided.Steps) > 0 {
		f.Moves = append(f.Moves, provided)
	}
}

// moveInPlace returns the subject's step to the release that it has, after those of any dependency that is missing.
func (c *chooser) moveInPlace(installed *Release) Move {
	move := Move{Leader: c.self.Name}
	if d := c.newDraft(); !d.areMet(installed.Requires) {
		provided, problem := d.search(c.self, func(try *draft) *Problem { return try.provideAll(c.self, installed) })
		if problem == nil {
			move = provided
		}
	}
	move.Steps = append(move.Steps, Step{
		Extension: c.self.ClusterExtension, From: installed, To: installed, member: c.self,
	})
	return move
}

// CheckRequirements returns what keeps the subject from starting a bundle on the cluster as it is, or nil.
func CheckRequirements(group Group, candidate release.Candidate) (*Problem, []Need) {
	c := newChooser(group, true)
	problem := c.newDraft().provideAll(c.self, &Release{Candidate: candidate})
	return problem, c.decision.Needs
}

// movesFrom returns the subject's moves, from the one to a release onwards. The last is incomplete if there is
// a problem.
func (c *chooser) movesFrom(first *Release, limit int) (moves []Move, unmet *Problem) {
	d, next := c.newDraft(), first
	onward := c.onward(c.self, first.Bundle)
	for {
		move, problem := d.moveTo(c.self, next)
		moves = append(moves, move)
		if problem != nil && problem.Kind != Unmet {
			return moves, problem
		}
		// What lies behind a dependent's hold or a missing requirement is still worth showing.
		unmet = cmp.Or(unmet, problem)
		if len(onward) == 0 || len(moves) == limit {
			return moves, unmet
		}
		d.releases[c.self.Name] = next
		next, problem = c.release(c.self, onward[0])
		if problem != nil {
			return moves, problem
		}
		onward = onward[1:]
	}
}

// checkAll asks of each step whether it could be rolled out after those before it.
func (c *chooser) checkAll(f *Forecast) {
	earlier := map[string][]Target{}
	for _, move := range f.Moves {
		for i, step := range move.Steps {
			name, target := step.Extension.Name, step.target()
			problem := c.rollout(step.member, target, earlier[name]...).Problem
			if problem.IsRefusal() || problem != nil && f.End == nil {
				f.End, f.Refused = problem, &move.Steps[i]
			}
			if problem != nil {
				return
			}
			earlier[name] = append(earlier[name], target)
		}
	}
}

// compareAll starts from what runs, so that a change of the config shows too.
func (c *chooser) compareAll(f *Forecast) {
	for _, change := range groupByMember(f.Moves) {
		c.compare(&change, func(step Step) *review.Footprint {
			if running := c.asItRuns(step); running != nil {
				return running
			}
			return c.startOf(step)
		})
		if change.Steps[0].member == c.self {
			f.Changes = append([]Change{change}, f.Changes...)
		} else {
			f.Changes = append(f.Changes, change)
		}
	}
}

// Bundles returns those that a change installs, in turn.
func (c Change) Bundles() []release.Bundle {
	bundles := []release.Bundle{}
	for _, step := range c.Steps {
		if !sameBundle(bundleOf(step.From), step.To.Bundle) {
			bundles = append(bundles, step.To.Bundle)
		}
	}
	return bundles
}

// Targets returns what each of a change's steps rolls out.
func (c Change) Targets() (targets []Target) {
	for _, step := range c.Steps {
		targets = append(targets, step.target())
	}
	return targets
}

// Expected returns the bundle that an extension will run if no tag has moved and no catalog comes back. It
// fetches nothing.
func Expected(group Group) (Target, []Need) {
	c := newChooser(group, true)
	// Admission must answer at once, so it does not ask what a dependency's dependents allow.
	wanted, problem := c.wanted(unbound(c.self), c.self.History.Installed)
	isTag := problem == nil && wanted.Name == "" && wanted.Digest == ""
	if fallback := c.fallbackAfter(problem); fallback != nil && (isTag || problem.OfKind(Unavailable)) {
		wanted.Candidate = release.Candidate{Bundle: *fallback}
	}
	return c.self.withDefaults(Target{Candidate: wanted.Candidate, Config: c.self.InlineConfig()}), c.decision.Needs
}

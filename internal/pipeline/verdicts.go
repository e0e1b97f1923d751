package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/verify"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/release"
)

// verdictLife bounds how long a verdict stands for reasons that its witnesses do not show, such as a tag that has moved.
const verdictLife = 10 * time.Minute

type verdict struct {
	// about changes with all that was asked.
	about string
	at    time.Time
	unfit *verify.UnfitError
}

// planUnlessUnfit spares a blocked extension its bundle, its dry runs and the scan of all of its resources at each retry.
func (p *Pipeline) planUnlessUnfit(ctx context.Context, ext *v1.ClusterExtension, history release.History, candidate plan.Candidate) (*plan.Plan, error) {
	about := fmt.Sprint(ext.UID, ext.Generation, ext.Annotations, candidate.Bundle)
	if kept, ok := p.verdicts.LoadAndDelete(ext.Name); ok {
		if last := kept.(verdict); last.about == about && p.Clock.Since(last.at) < verdictLife && p.Verifier.Stands(ctx, last.unfit) {
			p.verdicts.Store(ext.Name, last)
			return nil, last.unfit
		}
	}
	steps, err := p.planCandidate(ctx, ext, history, candidate)
	if unfit, ok := errors.AsType[*verify.UnfitError](err); ok {
		p.verdicts.Store(ext.Name, verdict{about, p.Clock.Now(), unfit})
	}
	return steps, err
}

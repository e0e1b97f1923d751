package choose

import (
	"time"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/plan/release"
)

// repositoryRetry is when a repository that has failed is asked again.
const repositoryRetry = time.Minute

func highestOf(source *v1.HelmSource) chart.Ref {
	return chart.Highest(source.Repository, source.Chart, source.Version)
}

// allowsChart reports whether a release is of the source's repository and chart, and in its range.
func allowsChart(source *v1.HelmSource, b release.Bundle) bool {
	wanted := highestOf(source)
	ref, _ := chart.ParseRef(b.Image)
	inRange, err := catalog.InRange(source.Version, b.Version)
	return err == nil && inRange && ref.Repository == wanted.Repository && ref.Name == wanted.Name
}

// wantedChart returns the highest version of a chart that the spec allows. A repository has no upgrade edges, so that
// is one step. The ledger answers where it can.
func (c *chooser) wantedChart(m *member) (release.Candidate, *Problem) {
	source, running := m.Spec.Source.Helm, m.running()
	_, exact := catalog.ExactVersion(source.Version)
	mayStay := running != nil && running.Digest != "" && m.allows(*running)
	if mayStay && exact {
		return release.Candidate{Bundle: *running}, nil
	}
	if mayStay && !m.asksRepository() {
		return release.Candidate{Bundle: m.lastResolved()}, nil
	}
	if exact && m.History.Head != nil {
		for _, rev := range c.ask(Need{Kind: NeedHealthy, Extension: m.ClusterExtension}).Healthy {
			if m.allows(rev.Bundle) {
				return rev.Candidate(), nil
			}
		}
	}
	need := Need{Kind: NeedChart, Extension: m.ClusterExtension, Package: highestOf(source).String()}
	if interval := source.PollInterval(); interval > 0 {
		need.Since = c.Now.Truncate(interval)
		c.wakeAt(need.Since.Add(interval + time.Second))
	}
	fact := c.ask(need)
	if fact.Problem != nil {
		return release.Candidate{}, fact.Problem
	}
	version, _ := chart.NormalVersion(fact.Chart.Version)
	// What runs is never pulled again, and is not given up for a lower version because a repository has dropped it.
	if mayStay && release.CompareVersions(version, running.Version) <= 0 {
		if m.History.Head == nil || !m.isUpgrading() || version == running.Version {
			return release.Candidate{Bundle: *running}, nil
		}
	}
	found := release.Bundle{
		Package: source.Chart, Name: chart.FullName(source.Chart, version), Version: version, Image: fact.Chart.String(),
	}
	if installed := m.History.Installed; installed != nil && installed.Digest != "" && installed.Image == found.Image {
		found = *installed
	}
	return release.Candidate{Bundle: found}, nil
}

// asksRepository reports whether a higher version than the one that runs may be due.
func (m *member) asksRepository() bool {
	head := m.History.Head
	if m.Spec.Source.Helm.PollInterval() > 0 {
		return true
	}
	if head == nil {
		return false
	}
	isRetried := len(m.failures()) < len(head.Notes.Failures)
	return head.Generation != m.Generation || head.Notes.TagMoved || isRetried
}

// lastResolved returns what the range has led to last: a release that has been rolled back, or else the one that runs.
func (m *member) lastResolved() release.Bundle {
	failures, running := m.failures(), *m.running()
	if m.History.Head == nil || len(failures) == 0 {
		return running
	}
	failed := failures[len(failures)-1].Bundle
	if release.CompareVersions(failed.Version, running.Version) > 0 && m.allows(failed) {
		return failed
	}
	return running
}

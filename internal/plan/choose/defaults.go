package choose

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// setDefaults decides which of the policies' defaults a member is rendered with. New ones reach a few members at a
// time, and until then each keeps those that it has.
func (c *chooser) setDefaults(m *member) {
	history := m.History
	m.defaults, m.policies = history.Defaults, c.Policies.For(m.ClusterExtension).Names()
	m.missingPolicies = c.missingPolicies(m)
	m.restoredBehind = history.Notes.RestoredBehind || history.Head == nil && history.KnowsConfig
	if len(m.missingPolicies) > 0 {
		m.defaultsNote = fmt.Sprintf("it was under the ClusterExtensionPolicy %s, which has not come back; "+
			"restore that, or create one of its name and delete it again", strings.Join(m.missingPolicies, ", "))
		m.defaultsProblem = problemf(Unmet, "%s", m.defaultsNote)
		return
	}
	wanted, err := c.Policies.For(m.ClusterExtension).Defaults()
	switch {
	case err != nil:
		m.defaultsNote, m.defaultsProblem = err.Error(), problemf(Blocked, "%s", err.Error())
	case bytes.Equal(wanted, history.Defaults):
		m.restoredBehind = false
	case !history.KnowsConfig, c.forecasting:
		m.defaults = wanted
	case history.Head == nil:
		// A restore first brings back what ran.
	default:
		c.takeTurn(m, wanted)
	}
}

func (c *chooser) takeTurn(m *member, wanted []byte) {
	all, problem := c.extensions()
	if problem != nil {
		return
	}
	first := c.Policies.Progress(all).WaitsFor(m.Name)
	if first == "" && m.restoredBehind {
		first, problem = c.firstNotRestored(m)
	}
	if problem != nil {
		return
	}
	if first == "" {
		m.defaults, m.restoredBehind = wanted, false
		return
	}
	m.defaultsNote = "it takes the policies' new defaults once " + first + " is healthy with them"
	if m.Name == c.Subject.Name {
		c.decision.Awaits = first
	}
}

// firstNotRestored names an extension whose turn comes before a member's, and that only the ledger knows so far, or "".
func (c *chooser) firstNotRestored(m *member) (string, *Problem) {
	fact := c.ask(Need{Kind: NeedTraces})
	all, _ := c.extensions() // It has been asked before.
	isBack := map[string]bool{}
	for _, ext := range all {
		isBack[ext.Name] = ext.Status.Install != nil || ext.IsPaused() || ext.DeletionTimestamp != nil
	}
	for _, trace := range fact.Traces {
		if trace.Extension < m.Name && trace.WasInstalled && !isBack[trace.Extension] {
			return trace.Extension, nil
		}
	}
	return "", fact.Problem
}

// missingPolicies names those that an extension was under before a restore, and that do not exist. Outside a restore,
// one that is missing was deleted.
func (c *chooser) missingPolicies(m *member) []string {
	expected := m.History.Notes.MissingPolicies
	if m.History.Head == nil {
		expected = slices.Concat(expected, m.History.Notes.Policies)
	}
	existing := c.Policies.Names()
	missing := slices.DeleteFunc(slices.Clone(expected), func(name string) bool { return slices.Contains(existing, name) })
	return slices.Compact(slices.Sorted(slices.Values(missing)))
}

func (m *member) withDefaults(target Target) Target {
	if !target.AsRecorded && !target.hasDefaults {
		target.Defaults = m.defaults
	}
	return target
}

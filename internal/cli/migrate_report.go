package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"olmx.dev/olmx/internal/migrate/olmv0"
)

// printLine prints what may hold a tenant's text.
func printLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, printable(fmt.Sprintf(format, args...))[0])
}

func printPlans(w io.Writer, plans []*olmv0.Plan) {
	for _, plan := range plans {
		printLine(w, "%s: %s", plan.Subscription, headline(plan))
		for _, problem := range plan.Problems {
			printLine(w, "  problem: %s", problem)
		}
		for _, note := range plan.Notes {
			printLine(w, "  note: %s", note)
		}
		if plan.Ready {
			printChanges(w, plan.Changes)
		}
	}
}

func headline(plan *olmv0.Plan) string {
	switch {
	case !plan.Ready:
		return "not ready"
	case plan.Moved:
		return "has moved to the ClusterExtension " + plan.Extension.Name
	case plan.Resumes:
		return "ready; an interrupted move goes on"
	}
	upgrades := "and then follows its channel"
	if plan.Backup.StaysPinned {
		upgrades = "and stays pinned"
	}
	return fmt.Sprintf("ready; becomes the ClusterExtension %s at %s, %s", plan.Extension.Name, plan.Extension.Spec.Source.Catalog.Version, upgrades)
}

// printChanges counts what is routine, and names what an admin may want to look at.
func printChanges(w io.Writer, changes []olmv0.Change) {
	counts := map[string]map[string]int{}
	for _, change := range changes {
		if counts[change.Action] == nil {
			counts[change.Action] = map[string]int{}
		}
		counts[change.Action][change.Kind]++
	}
	for _, action := range slices.Sorted(maps.Keys(counts)) {
		var kinds []string
		for _, kind := range slices.Sorted(maps.Keys(counts[action])) {
			kinds = append(kinds, fmt.Sprint(counts[action][kind], " ", kind))
		}
		fmt.Fprintf(w, "  %s: %s\n", action, strings.Join(kinds, ", "))
	}
	for _, change := range changes {
		if len(change.Fields) > 0 {
			printLine(w, "  change: %s gets the bundle's %s", change.Ref, strings.Join(change.Fields, ", "))
		}
	}
}

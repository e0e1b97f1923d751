package manage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/policy"
	"olmx.dev/olmx/internal/plan/review"
)

// These keep a plan to one screen.
const (
	shownPermissions = 14
	shownItems       = 4
)

func (p *upgradePlan) print(w io.Writer, full bool) error {
	ui.PrintLine(w, "%s: %s", p.Name, p.headline())
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	section := func(title, otherwise string, limit int, lines []string) {
		if more := len(lines) - limit; more > 1 && !full {
			lines = append(lines[:limit:limit], fmt.Sprintf("and %d more (--full shows them)", more))
		} else if len(lines) == 0 && otherwise != "" {
			lines = []string{otherwise}
		}
		for _, line := range lines {
			fmt.Fprintf(table, "%-13s%s\n", title, line)
			title = ""
		}
	}
	if len(p.Bundles) > 0 || p.Restarts > 0 || len(p.NewPermissions()) > 0 || len(p.Permissions.Removed) > 0 {
		// What amounts to cluster-admin comes first, and is never cut.
		grave := len(slices.DeleteFunc(slices.Clone(p.Permissions.Added), func(p review.Permission) bool {
			return !p.ClusterAdmin
		}))
		section("permissions", "no change", max(grave, shownPermissions), ui.PermissionLines(p.Permissions))
		section("CRDs", "", 1+shownItems, p.crdLines())
		section("webhooks", "no change", shownItems, ui.WebhookLines(p.Webhooks))
		section("images", "no change", shownItems, p.imageLines())
	}
	if len(p.Bundles) > 0 || len(p.ConfigProblems) > 0 {
		valid := "still valid at every step"
		if p.isInstall {
			valid = "valid"
		}
		section("config", valid, len(p.ConfigProblems), ui.OneLine(p.ConfigProblems...))
	}
	section("needs", "", 2*shownItems, ui.NeedLines(p.Needs))
	section("hooks", "", 2*shownItems, ui.OneLine(p.Hooks...))
	section("looks up", "", shownItems, ui.OneLine(p.Lookups...))
	if len(p.Requires) > 0 {
		section("requires", "", 1, ui.OneLine(dependencies.DescribeAll(p.Requires)))
	}
	if len(p.Dependents) > 0 {
		section("dependents", "", 1, ui.OneLine(dependencies.Describe(p.Dependents)))
	} else if p.Resources != nil && !p.isInstall {
		section("dependents", "none affected", 0, nil)
	}
	for _, name := range p.RemovedDependencies {
		section("removes", "", 1, ui.OneLine("the dependency "+name+", whose data stays"))
	}
	if p.Held != nil {
		section("held", "", 1, ui.OneLine(p.Held.Message))
	}
	section("violates", "", shownItems, ui.OneLine(policy.Lines(p.Violations)...))
	section("window", "", shownItems, ui.OneLine(p.Windows...))
	section("note", "", shownItems, ui.OneLine(p.Warnings...))
	section("failed here", "", shownItems, ui.OneLine(p.Failures...))
	for _, name := range p.HelmReleases {
		section("Helm", "", 1, ui.OneLine("the release "+name+" ends, and its records are backed up"))
	}
	switch lines := ui.OneLine(strings.Split(p.Obstacle, "\n")...); {
	case p.Blocked:
		section("blocked", "", 2*shownItems, lines)
	case p.Obstacle != "":
		section("waits", "", 2*shownItems, lines)
	}
	err := table.Flush()
	if p.EnoughRole != "" {
		// YAML escapes control characters.
		fmt.Fprintf(w, "Bound to spec.serviceAccount, this is enough:\n---\n%s", p.EnoughRole)
	}
	for _, dependency := range p.Dependencies {
		ui.PrintLine(w, "%s brings:", p.Name)
		err = errors.Join(err, dependency.print(w, full))
	}
	return err
}

func (p *upgradePlan) headline() string {
	path, restarts := strings.Join(p.Path, " -> "), fmt.Sprintf("pods restart %d times", p.Restarts)
	switch p.Restarts {
	case 0:
		restarts = "no pod restarts"
	case 1:
		restarts = "pods restart once"
	}
	switch {
	case len(p.Path) == 0 && p.Blocked && p.forecast == nil && !p.isInstall:
		return "is refused"
	case len(p.Path) == 0:
		return "cannot be installed"
	case p.isInstall:
		return "install " + path
	case len(p.Bundles) > 0:
		return path + ", " + restarts
	case p.Latest != "" && p.Latest != path && len(p.ConfigProblems) == 0:
		return fmt.Sprintf("stays at %s, %s; the latest is %s, and --to %[3]s shows the way there", path, restarts, p.Latest)
	default:
		return "stays at " + path + ", " + restarts
	}
}

func (p *upgradePlan) crdLines() []string {
	var counts []string
	for i, names := range [][]string{p.CRDs.Added, p.CRDs.Changed, p.CRDs.Removed} {
		if len(names) > 0 {
			counts = append(counts, fmt.Sprint(len(names), " ", []string{"new", "changed", "no longer shipped"}[i]))
		}
	}
	line := cmp.Or(strings.Join(counts, ", "), "no change")
	switch fit := p.Resources; {
	case fit == nil || fit.Count == 0 && len(fit.Unchecked) == 0:
		return []string{line}
	case len(fit.Violations) > 0:
		return ui.OneLine(append([]string{line + "; resources do not fit:"}, fit.Violations...)...)
	case len(fit.Unchecked) > 0:
		return ui.OneLine(append([]string{line + "; not all resources were checked:"}, fit.Unchecked...)...)
	default:
		return []string{fmt.Sprintf("%s; all %d resources still fit", line, fit.Count)}
	}
}

var longDigest = regexp.MustCompile(`(@sha256:[0-9a-f]{12})[0-9a-f]+`)

func (p *upgradePlan) imageLines() (lines []string) {
	for _, change := range p.Images {
		line := change.From + " -> " + change.To
		if at := strings.LastIndex(change.To, "/"); change.From == "" {
			line = "+ " + change.To
		} else if change.To == "" {
			line = "- " + change.From
		} else if strings.HasPrefix(change.From, change.To[:at+1]) {
			line = change.From + " -> " + change.To[at+1:]
		}
		if line = longDigest.ReplaceAllString(line, "$1"); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return ui.OneLine(lines...)
}

package plan

import (
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // The controller's image has no zone files.

	"github.com/robfig/cron/v3"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
)

// CheckWindow returns what is wrong with the window of the upgrade policy at a path. The policy may be nil.
func CheckWindow(path string, policy *v1.UpgradePolicy) (problems config.Problems) {
	if policy != nil {
		_, problems = nextOpening(path, policy.Window, time.Unix(0, 0))
	}
	return problems
}

// CheckProfileWindows is CheckWindow for each profile of a set.
func CheckProfileWindows(set *v1alpha1.ClusterExtensionSet) (problems config.Problems) {
	for name, profile := range set.Spec.Profiles {
		problems = append(problems, CheckWindow(yamlfile.Key("spec.profiles", name)+".upgrade", profile.Upgrade)...)
	}
	return problems.Sorted()
}

// nextOpening returns now if the window is open, or there is none.
func nextOpening(path string, window *v1.UpgradeWindow, now time.Time) (time.Time, config.Problems) {
	if window == nil {
		return now, nil
	}
	refuse := func(field, format string, args ...any) (time.Time, config.Problems) {
		return now, config.Problems{{Path: path + ".window." + field, Message: fmt.Sprintf(format, args...)}}
	}
	zone, err := time.LoadLocation(window.TimeZone)
	switch {
	case err != nil || window.TimeZone == "Local":
		return refuse("timeZone", "%q is not a time zone such as Europe/Paris", window.TimeZone)
	case window.Duration.Duration <= 0:
		return refuse("duration", "must be more than zero")
	case len(strings.Fields(window.Schedule)) != 5 || strings.ContainsAny(window.Schedule, "=@"):
		return refuse("schedule", `%q does not have cron's five fields, as "0 2 * * SAT" has`, window.Schedule)
	}
	schedule, err := cron.ParseStandard(window.Schedule)
	if err != nil {
		return refuse("schedule", "%v", err)
	}
	switch opens := schedule.Next(now.Add(-window.Duration.Duration).In(zone)); {
	case opens.IsZero():
		return refuse("schedule", "%q never comes", window.Schedule)
	case opens.After(now):
		return opens, nil
	default:
		return now, nil
	}
}

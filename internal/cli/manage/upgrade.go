package manage

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/status"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
)

func NewApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve NAME",
		Short: "Let a held upgrade through",
		Long: `Show an upgrade that spec.upgrade.approval holds, and let it through.

The approval covers the bundles that are shown, by their digests, and nothing that a catalog offers later.`,
		Example: "  olmx approve argocd",
		Args:    ui.Arguments("NAME"),
	}
	c := newChange(cmd)
	_ = cmd.Flags().MarkHidden("timeout") // It follows nothing: a window may lie ahead.
	cmd.ValidArgsFunction = c.flags.CompleteExtensions
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ext, err := c.extension(args[0], true)
		if err != nil {
			return err
		}
		c.warnIfPaused(ext)
		p, err := c.review(ext)
		switch {
		case err != nil:
			return err
		case !p.startsReleases() && !p.isRefused() || p.isInstall && p.Held == nil:
			return ui.Refuse(fmt.Errorf("%s has no upgrade to approve", ext.Name))
		case p.Held != nil && p.Held.Reason == v1.PendingRolledBack:
			return ui.Refuse(fmt.Errorf("no approval ends the hold on %s: %s", ext.Name, p.Held.Message))
		}
		approved := ext.DeepCopy()
		if p, err = c.approve(approved, p); err != nil {
			return err
		}
		if err := c.agree(p, "Approve this upgrade?"); err != nil {
			return err
		}
		if err := c.patch(ext, approved); err != nil {
			return err
		}
		ui.PrintLine(cmd.OutOrStdout(), "%s is approved up to %s", ext.Name, p.Path[len(p.Path)-1])
		return nil
	}
	return cmd
}

// approve annotates an extension with the approval of a plan, and returns the plan as it is then.
func (c *change) approve(ext *v1.ClusterExtension, p *upgradePlan) (*upgradePlan, error) {
	if p.isRefused() {
		return p, nil // The plan says why, and nothing is written.
	}
	if err := refuseIfSetApproves(c.cmd.Context(), c.engine.Client, ext, p.Path[len(p.Path)-1]); err != nil {
		return nil, err
	}
	return c.annotate(ext, v1.AnnotationApproved, choose.Approval(p.forecast.Moves...))
}

// annotate changes the wanted extension, and returns its new plan.
func (c *change) annotate(wanted *v1.ClusterExtension, key, value string) (*upgradePlan, error) {
	metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, key, value)
	return c.review(wanted)
}

func NewUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade NAME",
		Short: "Upgrade an extension, and follow it",
		Long: `Upgrade an extension as far as its spec allows, or if that holds it where it is, to the latest version.

It pins the new version where the spec does not lead there already, and approves the steps that it shows.
A release that was rolled back is tried again. With --to, a release that never got healthy is skipped if
that is the only way there.`,
		Example: "  olmx upgrade argocd --to 0.18.0",
		Args:    ui.Arguments("NAME"),
	}
	c := newChange(cmd)
	cmd.ValidArgsFunction = c.flags.CompleteExtensions
	to := cmd.Flags().String("to", "", "the `version` to go to")
	now := cmd.Flags().Bool("now", false, "do not wait for the upgrade window, this once")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ext, err := c.extension(args[0], true)
		if err != nil {
			return err
		}
		u := upgrade{change: c, current: ext}
		if err := u.prepare(*to, *now); err != nil {
			return err
		}
		return u.run()
	}
	return cmd
}

// upgrade holds the edits that "olmx upgrade" is about to make.
type upgrade struct {
	*change
	current, wanted *v1.ClusterExtension
	plan            *upgradePlan
	// retried has the other extensions whose failures hold the move, as they are now. The reviewer has their edits.
	retried []*v1.ClusterExtension
	retries bool
	// question names a step that is skipped, if one is.
	question string
}

// prepare adds one annotation for each thing that would hold the upgrade, and plans again after each.
func (u *upgrade) prepare(to string, now bool) (err error) {
	u.question = "Upgrade " + u.current.Name + "?"
	if u.wanted, err = u.upgraded(u.current, to); err != nil {
		return err
	}
	if !equality.Semantic.DeepEqual(u.current.Spec, u.wanted.Spec) {
		if err := refuseIfInSet(u.cmd.Context(), u.engine.Client, u.current, &u.wanted.Spec); err != nil {
			return err
		}
	}
	u.warnIfPaused(u.wanted)
	if u.plan, err = u.reviewWayTo(to, u.current, u.wanted); err != nil {
		return err
	}
	if skipped := u.plan.skipped; skipped != "" {
		u.question = fmt.Sprintf("Skip %s, and upgrade %s?", skipped, u.current.Name)
	}
	err = u.retryFailures()
	if err == nil && u.plan.startsReleases() && u.plan.forecast.NeedsApproval {
		u.plan, err = u.approve(u.wanted, u.plan)
	}
	if err == nil && u.plan.startsReleases() && now {
		u.plan, err = u.annotate(u.wanted, v1.AnnotationNow, choose.WindowPass(time.Now(), u.plan.forecast.Moves...))
	}
	return err
}

// reviewWayTo plans an edit for --to, which may be empty. If the only way there leads through a release that never got
// healthy, it annotates the wanted extension to skip that.
func (r *reviewer) reviewWayTo(to string, current, wanted *v1.ClusterExtension) (*upgradePlan, error) {
	p, err := r.review(wanted)
	if err != nil || to == "" || len(p.Bundles) < 2 {
		return p, err
	}
	before, err := r.engine.Forecast(r.cmd.Context(), current)
	if err != nil {
		return nil, err
	}
	isStuck := func(b release.Bundle) bool { return b.Version == before.Skippable }
	if !slices.ContainsFunc(p.Bundles[:len(p.Bundles)-1], isStuck) {
		return p, nil
	}
	ui.PrintWarnings(r.cmd,
		fmt.Sprintf("%s never got healthy, and is skipped; its author has not tested the way past it", before.Skippable))
	metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, v1.AnnotationSkip, before.Skippable)
	if p, err = r.review(wanted); err == nil {
		p.skipped = before.Skippable
	}
	return p, err
}

func (u *upgrade) retryFailures() (err error) {
	stamp := time.Now().UTC().Format(time.RFC3339Nano)
	var asked []string
	for name := u.plan.forecast.RetryOn; name != "" && !slices.Contains(asked, name); name = u.plan.forecast.RetryOn {
		asked, u.retries = append(asked, name), true
		failed := u.wanted
		if name != failed.Name {
			other, err := connect.GetExtension(u.cmd.Context(), u.engine.Client, name)
			if err != nil {
				return err
			}
			// Or the status would seem current, and its hold the last word.
			metav1.SetMetaDataAnnotation(&u.wanted.ObjectMeta, v1.AnnotationRecheck, stamp)
			failed = other.DeepCopy()
			u.retried, u.others = append(u.retried, other), append(u.others, failed)
		}
		metav1.SetMetaDataAnnotation(&failed.ObjectMeta, v1.AnnotationRetry, stamp)
		if u.plan, err = u.review(u.wanted); err != nil {
			return err
		}
	}
	return nil
}

func (u *upgrade) run() error {
	p := u.plan
	switch {
	case !p.startsReleases() && !u.retries:
		return showPlans(u.cmd, []*upgradePlan{p}, "text", false, false)
	case len(p.Dependents) > 0:
		return ui.Refuse(fmt.Errorf("%s; upgrade or remove that first, or annotate %s %s=true",
			dependencies.Describe(p.Dependents), u.current.Name, v1.AnnotationIgnoreRequirements))
	}
	if err := u.agree(p, u.question); err != nil {
		return err
	}
	for i, other := range u.retried {
		if err := u.patch(other, u.others[i]); err != nil {
			return err
		}
	}
	if err := u.patch(u.current, u.wanted); err != nil {
		return err
	}
	return u.follow(u.current.Name, func(s status.Summary) bool {
		held := s.PendingUpgrade != nil && s.Reason != status.ReasonPending
		return s.Ready && s.Version == p.Path[len(p.Path)-1] || held || s.Stalled && s.PendingUpgrade == nil
	})
}

// upgraded returns an extension with the spec that leads to a version, which may be empty.
func (c *change) upgraded(ext *v1.ClusterExtension, to string) (*v1.ClusterExtension, error) {
	wanted := ext.DeepCopy()
	if ext.Spec.Source.Helm != nil && ext.Status.Install != nil && to == "" {
		return c.upgradedChart(ext)
	}
	if ext.Spec.Source.Catalog == nil || ext.Status.Install == nil {
		return wanted, goTo(wanted, to)
	}
	bySpec, err := c.engine.Forecast(c.cmd.Context(), ext)
	if err != nil {
		return nil, err
	}
	if len(bySpec.Changes) > 0 {
		bundles := bySpec.Changes[0].Bundles()
		if len(bundles) > 0 && (to == "" || strings.TrimPrefix(to, "v") == withoutBuild(bundles[len(bundles)-1].Version)) {
			return wanted, nil
		}
	}
	if to != "" {
		return wanted, goTo(wanted, to)
	}
	request, err := choose.Request(ext, bySpec.History.Installed)
	if err != nil {
		return nil, ui.Refuse(err)
	}
	request.Version = ""
	if path, _ := c.engine.Catalogs.Path(request); len(path) > 0 { // The plan says why there is none.
		to = withoutBuild(path[len(path)-1].Version)
	}
	return wanted, goTo(wanted, to)
}

// upgradedChart pins the highest version in the spec's range, or if that is the one that runs, the highest of all.
// It leaves a spec that leads to another version already.
func (c *change) upgradedChart(ext *v1.ClusterExtension) (*v1.ClusterExtension, error) {
	wanted, source := ext.DeepCopy(), ext.Spec.Source.Helm
	bySpec, err := c.engine.Forecast(c.cmd.Context(), ext)
	if err != nil || len(bySpec.Changes) > 0 && len(bySpec.Changes[0].Bundles()) > 0 {
		return wanted, err
	}
	for _, versions := range []string{source.Version, ""} {
		found, err := c.engine.Pull(c.cmd.Context(), ext, chart.Highest(source.Repository, source.Chart, versions).String())
		if err != nil {
			return nil, err
		}
		ref, _ := chart.ParseRef(found.Ref)
		version, _ := chart.NormalVersion(ref.Version)
		if release.CompareVersions(version, ext.Status.Install.Bundle.Version) > 0 {
			return wanted, goTo(wanted, withoutBuild(version))
		}
	}
	return wanted, nil
}

func withoutBuild(version string) string {
	version, _, _ = strings.Cut(version, "+")
	return version
}

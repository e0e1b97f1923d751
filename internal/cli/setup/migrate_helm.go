package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/migrate/helm"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/userfiles"
)

const fromHelm = "helm"

// helmFlags are those of check and apply.
type helmFlags struct{ from, repository *string }

func addHelmFlags(cmd *cobra.Command) helmFlags {
	return helmFlags{
		from:       ui.ChoiceFlag(cmd, "from", "", "the installer that runs the operator", "olmv0", fromOLMv1, fromHelm),
		repository: cmd.Flags().String("repository", "", "with --from helm, the `URL` of the chart's repository"),
	}
}

func (f helmFlags) areSet() bool { return *f.from == fromHelm || *f.repository != "" }

func (m *migration) connectToHelm(args []string) (migrator helm.Migrator, name types.NamespacedName, _ error) {
	if len(args) == 1 {
		name.Namespace, name.Name, _ = strings.Cut(args[0], "/")
	}
	if m.all || userfiles.CheckNamespace(name.Namespace) != "" || userfiles.CheckName(name.Name) != "" {
		return migrator, name, ui.Usagef("--from helm takes one NAMESPACE/RELEASE")
	}
	engine, err := m.cluster.Pipeline(m.cmd.Context())
	return helm.Migrator{Pipeline: engine}, name, err
}

func (m *migration) checkHelm(args []string, flags helmFlags) (helm.Migrator, *helm.ReleasePlan, error) {
	_, isRepository := chart.ParseRef(chart.Highest(*flags.repository, "chart", "").String())
	if !isRepository || *flags.from != fromHelm {
		return helm.Migrator{}, nil, ui.Usagef("--from helm goes with --repository, which starts with oci:// or https://")
	}
	migrator, name, err := m.connectToHelm(args)
	if err != nil {
		return migrator, nil, err
	}
	images, err := connect.ImageClient(m.cmd)
	if err != nil {
		return migrator, nil, err
	}
	migrator.Pull = func(ctx context.Context, ext *v1.ClusterExtension, ref string) (pipeline.Pulled, error) {
		return migrator.PullImage(ctx, images, ext.Name, ref)
	}
	if _, err := connect.ListExtensions(m.cmd.Context(), migrator.Client); err != nil {
		return migrator, nil, err
	}
	plan, err := migrator.Check(m.cmd.Context(), name, *flags.repository)
	return migrator, plan, err
}

func (m *migration) showHelmCheck(args []string, flags helmFlags, format string) error {
	_, plan, err := m.checkHelm(args, flags)
	if err != nil {
		return err
	}
	if format == "json" {
		err = ui.PrintJSON(m.cmd.OutOrStdout(), []*helm.ReleasePlan{plan})
	} else {
		printHelmPlan(m.cmd.OutOrStdout(), plan)
	}
	if !plan.Ready {
		return cmp.Or(err, ui.ErrReported)
	}
	return err
}

func (m *migration) applyHelm(args []string, flags helmFlags, yes bool) error {
	migrator, plan, err := m.checkHelm(args, flags)
	if err != nil {
		return err
	}
	printHelmPlan(m.cmd.ErrOrStderr(), plan)
	if !plan.Ready {
		return ui.ErrReported
	}
	if !yes && !ui.Confirm(m.cmd, "Move "+plan.Release+" to olmx?") {
		return ui.Refuse(errors.New("nothing was changed; answer yes, or use --yes"))
	}
	ctx, cancel := context.WithTimeout(m.cmd.Context(), m.timeout)
	defer cancel()
	if err := migrator.Apply(ctx, plan); err != nil {
		return fmt.Errorf("%w; once the cause is gone, run the command again", err)
	}
	ui.PrintLine(m.cmd.OutOrStdout(), "%s: moved to the ClusterExtension %s", plan.Release, plan.Extension.Name)
	return nil
}

func printHelmPlan(w io.Writer, plan *helm.ReleasePlan) {
	switch ext := plan.Extension; {
	case !plan.Ready:
		ui.PrintLine(w, "%s: not ready", plan.Release)
	case plan.Resumes:
		ui.PrintLine(w, "%s: the ClusterExtension %s exists already", plan.Release, ext.Name)
	default:
		ui.PrintLine(w, "%s: ready; becomes the ClusterExtension %s at %s, and stays pinned", plan.Release, ext.Name,
			ext.Spec.Source.Helm.Version)
	}
	ui.PrintIndented(w, plan.Findings.Lines())
	if plan.Ready {
		ui.PrintIndented(w, plan.Effects.Lines())
	}
}

func (m *migration) rollBackToHelm(args []string, dryRun bool) error {
	migrator, name, err := m.connectToHelm(args)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(m.cmd.Context(), m.timeout)
	defer cancel()
	way, err := migrator.PlanRollback(ctx, name)
	if err != nil {
		return err
	}
	outcome := "ready; returns to Helm"
	switch {
	case len(way.Problems) > 0:
		outcome, err = "not ready", ui.ErrReported
	case !dryRun:
		if err := migrator.Rollback(ctx, way); err != nil {
			return fmt.Errorf("%w; once the cause is gone, run the command again", err)
		}
		outcome = "returned to Helm"
	}
	ui.PrintLine(m.cmd.OutOrStdout(), "%s: %s", name, outcome)
	ui.PrintIndented(m.cmd.OutOrStdout(), way.Lines())
	return err
}

package manage

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/status"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
)

func NewRollbackCommand() *cobra.Command {
	var c connection
	cmd := &cobra.Command{
		Use:   "rollback NAME [REVISION]",
		Short: "Set an extension's spec back to a revision's bundle and config",
		Long: `Set an extension's spec back to a revision's bundle and config, and pin it there.

Without REVISION, that is the last healthy one, or the one before it if all is well now.
If Git holds the spec, make the same change there, or it will be undone. For an extension of a
ClusterExtensionSet, it prints the edit of that set, and changes nothing.`,
		Example: `  olmx rollback argocd
  olmx rollback argocd 3 && olmx status argocd --wait`,
		Args:              ui.Arguments("NAME", "[REVISION]"),
		ValidArgsFunction: c.flags.CompleteExtensions,
	}
	c.cmd = cmd
	c.flags.Add(cmd)
	connect.AddRegistryFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return retry.RetryOnConflict(retry.DefaultBackoff, func() error { return c.rollBack(args[0], args[1:]) })
	}
	return cmd
}

func (c *connection) rollBack(name string, number []string) error {
	// A rollback must work while the catalogs are away.
	if err := c.connect(false); err != nil {
		return err
	}
	cmd, engine, flags := c.cmd, c.engine, &c.flags
	ext, err := connect.GetExtension(cmd.Context(), engine.Client, name)
	if err != nil {
		return err
	}
	history, err := engine.Ledger.Revisions(cmd.Context(), name)
	if err != nil {
		return err
	}
	var target *release.Revision
	if len(number) > 0 {
		target, err = numberedRevision(history, number[0])
	} else {
		target, err = c.lastGoodRevision(ext, history)
	}
	if err != nil {
		return err
	}
	before := ext.DeepCopy()
	pinned := pinTo(&ext.Spec, target, history[0])
	if source := ext.Spec.Source.Image; source != nil {
		source.Verify, err = connect.PolicyToKeep(cmd, flags.ClusterFlags, before, target.Bundle)
		if err != nil {
			return err
		}
	}
	if err := refuseIfInSet(cmd.Context(), engine.Client, before, &ext.Spec); err != nil {
		return err
	}
	wanted := ext.DeepCopy()
	wanted.Generation++
	forecast, err := engine.Forecast(cmd.Context(), wanted)
	if err != nil {
		return err
	}
	if forecast.End.IsRefusal() {
		return ui.Refuse(fmt.Errorf("%s cannot go back to revision %d, so nothing was changed: %w",
			name, target.Number, forecast.End.Err))
	}
	cluster, err := flags.Client(cmd)
	if err != nil {
		return err
	}
	// An update would respell what it does not change, such as a window's 4h as 4h0m0s.
	err = cluster.Patch(cmd.Context(), ext, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}),
		client.FieldOwner(connect.FieldManager))
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s is going back to revision %d, %s, with its config; %s\n",
		name, target.Number, target.Bundle.Name, pinned)
	c.showRollback(name, target, forecast)
	return nil
}

// showRollback says what else a rollback means.
func (c *connection) showRollback(name string, target *release.Revision, forecast *pipeline.Forecast) {
	w := c.cmd.OutOrStdout()
	for _, move := range forecast.Moves {
		for _, step := range move.Steps {
			if move.Back && step.Extension.Name != name {
				ui.PrintLine(w, "%s goes with it, to %s", step.Extension.Name, step.To.Version)
			}
		}
		if len(move.Broken) > 0 {
			ui.PrintWarnings(c.cmd, fmt.Sprintf("%s, which %s does not provide",
				dependencies.Describe(move.Broken), target.Bundle.Name))
		}
	}
	for _, removed := range forecast.Removed {
		ui.PrintLine(w, "the dependency %s is removed, and its data stays", removed)
	}
	ui.PrintWarnings(c.cmd, describeGone(forecast)...)
	if forecast.Hold != nil && !target.WasHealthy() {
		ui.PrintWarnings(c.cmd, fmt.Sprintf("revision %d was never healthy, so %v", target.Number, forecast.Hold))
	}
}

func numberedRevision(history []*release.Revision, text string) (*release.Revision, error) {
	number, err := strconv.Atoi(text)
	if err != nil {
		return nil, ui.Usagef("REVISION is %q, and must be a number", text)
	}
	var kept []string
	for _, rev := range slices.Backward(history) {
		if rev.Number == number {
			return rev, nil
		}
		kept = append(kept, strconv.Itoa(rev.Number))
	}
	return nil, ui.Refuse(fmt.Errorf("there is no revision %d; the ledger has: %s", number, strings.Join(kept, ", ")))
}

func (c *connection) lastGoodRevision(
	ext *v1.ClusterExtension, history []*release.Revision,
) (*release.Revision, error) {
	// After a refusal the spec has moved on while the head has not, so the head is what to go back to.
	refused := slices.Contains([]string{v1.ReasonInvalidConfiguration, v1.ReasonBlocked, v1.ReasonRetrying},
		status.Of(ext).Reason)
	if status.Of(ext).Reason == v1.ReasonRetrying {
		// If it is the head that lacks its provider's version, pinning the head would mend nothing.
		now, err := c.engine.Forecast(c.cmd.Context(), ext)
		refused = err != nil || now.Current || !now.LacksRequirements
	}
	for i, rev := range history {
		if rev.WasHealthy() && (i > 0 || refused) {
			return rev, nil
		}
	}
	if last := ext.Status.Install; last != nil && len(history) > 0 && !history[0].WasHealthy() {
		return nil, ui.Refuse(fmt.Errorf("the ledger has lost the last healthy revision of %s, and its config; to go back, "+
			"pin the spec to %s (%s)",
			ext.Name, last.Bundle.Version, cmp.Or(last.Image, last.Bundle.Name)))
	}
	return nil, ui.Refuse(fmt.Errorf("%s has no earlier revision that was healthy", ext.Name))
}

// pinTo changes spec, and says what now holds it.
func pinTo(spec *v1.ClusterExtensionSpec, target, head *release.Revision) string {
	spec.Config = nil
	if len(target.Config) > 0 {
		spec.Config = &v1.ClusterExtensionConfig{
			ConfigType: v1.ClusterExtensionConfigTypeInline, Inline: &apiextensionsv1.JSON{Raw: target.Config},
		}
	}
	version, _, _ := strings.Cut(target.Bundle.Version, "+")
	if source := spec.Source.Helm; source != nil {
		ref, _ := chart.ParseRef(target.Bundle.Image)
		source.Repository, source.Version = ref.Repository, version
		return "spec.source.helm.version is now " + version
	}
	// No range tells two releases of one version apart.
	sameVersion, _ := catalog.InRange(version, head.Bundle.Version)
	if filter := spec.Source.Catalog; filter != nil && (!sameVersion || target.Bundle.Digest == head.Bundle.Digest) {
		filter.Version, filter.Channels = version, target.Channels
		return "spec.source.catalog.version is now " + version
	}
	spec.Source = v1.SourceConfig{SourceType: v1.SourceTypeImage, Image: &v1.ImageSource{Ref: target.Bundle.Pinned}}
	return "spec.source.image.ref is now " + target.Bundle.Pinned
}

package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/status"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

func NewRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove an extension under its deletion policy, and say which data stays",
		Example: "  olmx remove argocd",
		Args:    ui.Arguments("NAME"),
	}
	c := newChange(cmd)
	cmd.ValidArgsFunction = c.flags.CompleteExtensions
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ext, err := c.extension(args[0], false)
		if err == nil {
			err = refuseIfInSet(cmd.Context(), c.engine.Client, ext, nil)
		}
		if err == nil {
			err = c.showRemoval(ext)
		}
		if err == nil {
			err = c.ask("Remove " + ext.Name + "?")
		}
		if err != nil {
			return err
		}
		// The policy that was shown must be the one that counts.
		err = c.patch(ext, ext)
		if err == nil {
			err = c.write(func(cluster client.Client) error {
				return cluster.Delete(cmd.Context(), ext, client.Preconditions{UID: &ext.UID})
			})
		}
		if err != nil {
			return err
		}
		return c.followRemoval(ext.Name)
	}
	return cmd
}

func (c *change) showRemoval(ext *v1.ClusterExtension) error {
	ctx, w := c.cmd.Context(), c.cmd.OutOrStdout()
	forecast, err := c.forecastRemoval(ext)
	if err != nil {
		return err
	}
	removal, policy := forecast.Removal, cmp.Or(ext.Spec.DeletionPolicy, v1.DeletionPolicyKeepData)
	switch {
	case removal.Paused:
		return ui.Refuse(fmt.Errorf("%s is paused, which would hold its removal back; remove the annotation %s first",
			ext.Name, v1.AnnotationPaused))
	case policy == v1.DeletionPolicyOrphan:
		ui.PrintLine(w, "%s: deletionPolicy is Orphan, so everything stays and keeps running, unmanaged", ext.Name)
		return nil
	case forecast.Refusal() != nil:
		return ui.Refuse(forecast.Refusal().Err)
	}
	ui.PrintLine(w, "%s: deletionPolicy is %s; the operator goes, and the namespace %s stays",
		ext.Name, policy, ext.Spec.Namespace)
	outcome, data := "stays", removal.Retained
	if policy == v1.DeletionPolicyDelete {
		outcome, data = "IS DELETED", removal.HoldingData
	}
	for _, hook := range removal.Hooks {
		ui.PrintLine(w, "%-12s%s", "hook", hook)
	}
	for _, ref := range data {
		line, outcome := ref.String(), outcome
		if slices.Contains(removal.Retained, ref) {
			outcome = "stays"
		}
		if ref.Is(manifest.CRD) {
			if count, err := c.engine.Verifier.Count(ctx, ref); err == nil {
				line += fmt.Sprintf(" (resources: %d)", count)
			}
		}
		ui.PrintLine(w, "%-12s%s", outcome, line)
	}
	hasCRDs := slices.ContainsFunc(removal.Stale, func(obj *live.Object) bool { return obj.Is(manifest.CRD) })
	switch {
	case len(data) == 0 && hasCRDs:
		ui.PrintLine(w, "no data stays: its CRDs have no resources")
	case len(data) == 0:
		ui.PrintLine(w, "no data goes: it owns no CRD")
	}
	for _, name := range forecast.Removed {
		ui.PrintLine(w, "%-12sthe dependency %s, whose data stays", "goes too", name)
	}
	return nil
}

func (c *change) followRemoval(name string) error {
	var told string
	err := wait.PollUntilContextTimeout(c.cmd.Context(), 250*time.Millisecond, c.timeout, true,
		func(ctx context.Context) (bool, error) {
			var ext v1.ClusterExtension
			if found, err := c.engine.Client.Get(ctx, c.engine.Identity.Extension(name), &ext); !found {
				return true, err
			}
			s := status.Of(&ext)
			if s.Stalled {
				return true, ui.Refuse(fmt.Errorf("%s: %s", name, s.Message))
			} else if told != s.Message && s.Reason != "Pending" {
				told = s.Message
				fmt.Fprintf(c.cmd.ErrOrStderr(), "%s: %s\n", name, ui.Indent(s.Message, "  "))
			}
			return false, nil
		})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("not removed after %s; the removal goes on", c.timeout)
	} else if err == nil {
		ui.PrintLine(c.cmd.OutOrStdout(), "%s is removed", name)
	}
	return err
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/dependencies"
)

func newRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove an extension under its deletion policy, and say which data stays",
		Example: "  olmx remove argocd",
		Args:    arguments("NAME"),
	}
	c := newChange(cmd)
	cmd.ValidArgsFunction = c.flags.completeExtensions
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		ext, err := c.extension(args[0], false)
		if err == nil {
			err = refuseIfUndone(cmd.Context(), c.engine.Client, ext, nil)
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
	removal, err := c.engine.PlanRemoval(ctx, ext)
	if err != nil {
		return err
	}
	all, err := c.engine.Observer.Extensions(ctx)
	if err != nil {
		return err
	}
	policy := cmp.Or(ext.Spec.DeletionPolicy, v1.DeletionPolicyKeepData)
	switch dependents := plan.Dependents(ext, removal.History, all); {
	case removal.Paused:
		return refuse(fmt.Errorf("%s is paused, which would hold its removal back; remove the annotation %s first", ext.Name, v1.AnnotationPaused))
	case policy == v1.DeletionPolicyOrphan:
		printLine(w, "%s: deletionPolicy is Orphan, so everything stays and keeps running, unmanaged", ext.Name)
		return nil
	case len(dependents) > 0:
		return refuse(fmt.Errorf("%s; remove that first, or annotate %s %s=true", dependencies.Describe(dependents), ext.Name, v1.AnnotationIgnoreRequirements))
	}
	printLine(w, "%s: deletionPolicy is %s; the operator goes, and the namespace %s stays", ext.Name, policy, ext.Spec.Namespace)
	outcome, data := "stays", removal.Retained
	if policy == v1.DeletionPolicyDelete {
		outcome, data = "IS DELETED", removal.HoldingData
	}
	for _, ref := range data {
		line := ref.String()
		if definition, recorded := removal.History.Head.Object(ref); recorded && ref.Is(manifest.CRD) {
			if count, _, err := c.engine.Verifier.Fit(ctx, []manifest.Object{definition}); err == nil {
				line += fmt.Sprintf(" (resources: %d)", count)
			}
		}
		printLine(w, "%-12s%s", outcome, line)
	}
	if len(data) == 0 {
		printLine(w, "no data stays: its CRDs have no resources")
	}
	for _, name := range dependencies.GoWith(ext.Name, all) {
		printLine(w, "%-12sthe dependency %s, whose data stays", "goes too", name)
	}
	return nil
}

func (c *change) followRemoval(name string) error {
	var told string
	err := wait.PollUntilContextTimeout(c.cmd.Context(), 250*time.Millisecond, c.timeout, true, func(ctx context.Context) (bool, error) {
		var ext v1.ClusterExtension
		if found, err := c.engine.Client.Get(ctx, extensionRef(name), &ext); !found {
			return true, err
		}
		s := summarise(&ext)
		if s.Stalled {
			return true, refuse(fmt.Errorf("%s: %s", name, s.Message))
		} else if told != s.Message && s.Reason != "Pending" {
			told = s.Message
			fmt.Fprintf(c.cmd.ErrOrStderr(), "%s: %s\n", name, indent(s.Message, "  "))
		}
		return false, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("not removed after %s; the removal goes on", c.timeout)
	} else if err == nil {
		printLine(c.cmd.OutOrStdout(), "%s is removed", name)
	}
	return err
}

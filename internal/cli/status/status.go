package status

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/policy"
	"olmx.dev/olmx/internal/render/profile"
)

// ReasonPending stands for a status that is older than the last edit.
const ReasonPending = "Pending"

type Summary struct {
	Name             string               `json:"name"`
	Namespace        string               `json:"namespace"`
	Version          string               `json:"version,omitempty"`
	Revision         int64                `json:"revision,omitempty"`
	Ready            bool                 `json:"ready"`
	Stalled          bool                 `json:"stalled"`
	Reason           string               `json:"reason"`
	Message          string               `json:"message"`
	UpgradeAvailable string               `json:"upgradeAvailable,omitempty"`
	Latest           string               `json:"latest,omitempty"`
	PendingUpgrade   *v1.PendingUpgrade   `json:"pendingUpgrade,omitempty"`
	Warnings         []string             `json:"warnings,omitempty"`
	Violations       []v1.PolicyViolation `json:"violations,omitempty"`
	Objects          []objectStatus       `json:"objects,omitempty"`
	// Set names the set that the extension belongs to.
	Set string `json:"set,omitempty"`
	// setStatus is nil unless this is the status of a set itself.
	*setStatus
}

type objectStatus struct {
	manifest.Ref
	State string `json:"state"`
}

func NewCommand() *cobra.Command {
	var (
		flags   connect.PipelineFlags
		follow  bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show all extensions and sets, or one with its objects or modules",
		Example: `  olmx status
  olmx status argocd --wait --timeout 5m
  olmx status set/platform`,
		Args:              ui.Arguments("[NAME]"),
		ValidArgsFunction: flags.CompleteExtensions,
	}
	flags.Add(cmd)
	output := ui.OutputFlag(cmd, "table", "json")
	cmd.Flags().BoolVar(&follow, "wait", false, "follow the rollout until it is ready (exit code 0) or stalled (1)")
	cmd.Flags().DurationVar(&timeout, "timeout", 15*time.Minute, "how long --wait waits")
	contexts := cmd.Flags().String("contexts", "", "ask every context that matches a `GLOB`, and print one table")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *contexts != "" && (follow || len(args) > 0) {
			return ui.Usagef("--contexts goes with neither NAME nor --wait")
		}
		if *contexts != "" {
			return printContexts(cmd, flags.ClusterFlags, *contexts, *output)
		}
		engine, err := flags.Pipeline(cmd.Context())
		if err != nil {
			return err
		}
		statuses, err := readStatuses(cmd.Context(), engine.Client, args)
		if err == nil && follow {
			statuses, err = awaitStatuses(cmd, &flags.ClusterFlags, engine.Client, args, timeout)
		}
		if err != nil {
			return err
		}
		if len(args) == 0 {
			warnOfAbandoned(cmd, engine, statuses)
			warnOfCatalogs(cmd, engine.Client)
			err = printStatuses(cmd.OutOrStdout(), statuses, *output)
		} else {
			err = printStatus(cmd, engine, statuses[0], *output)
		}
		if err == nil && follow && slices.ContainsFunc(statuses, func(s Summary) bool { return s.Stalled }) {
			return ui.ErrReported
		}
		return err
	}
	return cmd
}

// warnOfAbandoned names the operators whose ClusterExtension went without its cleanup.
func warnOfAbandoned(cmd *cobra.Command, engine *pipeline.Pipeline, statuses []Summary) {
	recorded, _ := engine.Ledger.Extensions(cmd.Context()) // Not everyone may read the ledger.
	for _, name := range recorded {
		if !slices.ContainsFunc(statuses, func(s Summary) bool { return s.Name == name }) {
			ui.PrintWarnings(cmd,
				fmt.Sprintf("the ledger has %s, but there is no such ClusterExtension, and its operator may still run; "+
					"create it again to manage or remove it", name))
		}
	}
}

func readStatuses(ctx context.Context, client *kube.Client, names []string) ([]Summary, error) {
	if len(names) > 0 {
		status, err := readStatus(ctx, client, names[0])
		return []Summary{status}, err
	}
	// The sets first: one that is ready has made all of its extensions.
	sets, err := readSetStatuses(ctx, client)
	if err != nil {
		return nil, err
	}
	all, err := connect.ListExtensions(ctx, client)
	statuses := make([]Summary, len(all))
	for i, ext := range all {
		statuses[i] = Of(ext)
	}
	for _, set := range sets {
		set.Stalled = set.Stalled || waitsForAPerson(set, all)
		statuses = append(statuses, set)
	}
	return statuses, err
}

func Of(ext *v1.ClusterExtension) Summary {
	s := Summary{
		Name: ext.Name, Namespace: ext.Spec.Namespace, UpgradeAvailable: ext.Status.UpgradeAvailable,
		Warnings: ext.Status.Warnings, Violations: ext.Status.Violations,
		Latest: ext.Status.LatestVersion, PendingUpgrade: ext.Status.PendingUpgrade,
		Set: ext.Labels[profile.SetLabel], Reason: ReasonPending, Message: "the controller has not answered this spec yet",
	}
	if installed := ext.Status.Install; installed != nil {
		s.Version, s.Revision = installed.Bundle.Version, installed.Revision
	}
	conditions := ext.Status.Conditions
	progressing := meta.FindStatusCondition(conditions, v1.TypeProgressing)
	if progressing != nil && ext.StatusIsCurrent() {
		s.Reason, s.Message = progressing.Reason, progressing.Message
		s.Ready = meta.IsStatusConditionTrue(conditions, v1.TypeReady)
		s.Stalled = meta.IsStatusConditionTrue(conditions, v1.TypeStalled)
		// Nothing is gained by waiting for an upgrade that needs a person.
		s.Stalled = s.Stalled || progressing.Reason == v1.ReasonBlocked
	}
	return s
}

// next is the version that is held back, by the upgrade policy or else by the spec's range.
func (s Summary) next() string {
	if held := s.PendingUpgrade; held != nil && len(held.Path) > 1 {
		return held.Path[1] + " (held)"
	}
	return s.UpgradeAvailable
}

// Follow tells of each change, until every extension has settled.
func Follow(
	cmd *cobra.Command, client *kube.Client, names []string, timeout time.Duration, settled func(Summary) bool,
) (statuses []Summary, _ error) {
	told := map[string]string{}
	err := wait.PollUntilContextTimeout(cmd.Context(), 250*time.Millisecond, timeout, true,
		func(ctx context.Context) (done bool, err error) {
			if statuses, err = readStatuses(ctx, client, names); err != nil {
				return false, err
			}
			done = true
			for _, s := range statuses {
				if settled(s) {
					continue
				}
				done = false
				if told[s.Name] != s.Message {
					told[s.Name] = s.Message
					fmt.Fprintf(cmd.ErrOrStderr(), "%s: %s\n", s.Name, ui.Indent(s.Message, "  "))
				}
			}
			return done, nil
		})
	return statuses, explainWait(err, timeout)
}

func printStatuses(w io.Writer, statuses []Summary, format string) error {
	sets := slices.DeleteFunc(slices.Clone(statuses), func(s Summary) bool { return s.setStatus == nil })
	statuses = statuses[:len(statuses)-len(sets)]
	if format == "json" {
		return ui.PrintJSON(w, statuses)
	}
	var rows [][]string
	for _, s := range statuses {
		rows = append(rows, []string{
			s.Name, s.Namespace, cmp.Or(s.Version, "-"), fmt.Sprint(s.Ready), s.Reason, cmp.Or(s.next(), "-"),
			cmp.Or(s.Latest, "-"), fmt.Sprint(len(s.Warnings)),
		})
	}
	return cmp.Or(ui.PrintTable(w, []string{
		"NAME", "NAMESPACE", "VERSION", "READY", "REASON", "UPGRADE", "LATEST", "WARNINGS",
	}, rows), printSets(w, sets))
}

func printStatus(cmd *cobra.Command, engine *pipeline.Pipeline, s Summary, format string) (err error) {
	if s.setStatus != nil {
		return printSet(cmd.OutOrStdout(), s, format)
	}
	s.Objects, err = readObjects(cmd.Context(), engine, s.Name)
	if err != nil && !apierrors.IsForbidden(err) { // Not everyone may read the ledger.
		ui.PrintWarnings(cmd, "the objects cannot be listed: "+err.Error())
	}
	w := cmd.OutOrStdout()
	if format == "json" {
		return ui.PrintJSON(w, s)
	}
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-11s%s\n", name+":", ui.Indent(value, strings.Repeat(" ", 11)))
		}
	}
	field("Name", s.Name)
	field("Namespace", s.Namespace)
	field("Set", s.Set)
	if s.Version != "" {
		field("Installed", fmt.Sprintf("%s (revision %d)", s.Version, s.Revision))
	}
	field("Upgrade", s.UpgradeAvailable)
	if held := s.PendingUpgrade; held != nil {
		field("Held", strings.Join(held.Path, " -> ")+": "+held.Message)
	}
	field("Latest", s.Latest)
	field("Ready", fmt.Sprint(s.Ready))
	field("Progress", s.Reason+": "+s.Message)
	field("Violates", strings.Join(policy.Lines(s.Violations), "\n"))
	field("Warnings", strings.Join(s.Warnings, "\n"))
	if len(s.Objects) == 0 {
		return nil
	}
	var rows [][]string
	for _, obj := range s.Objects {
		rows = append(rows, []string{obj.Kind, cmp.Or(obj.Namespace, "-"), obj.Name, obj.State})
	}
	fmt.Fprintln(w)
	return ui.PrintTable(w, []string{"KIND", "NAMESPACE", "NAME", "STATE"}, rows)
}

func readObjects(ctx context.Context, engine *pipeline.Pipeline, name string) (objects []objectStatus, _ error) {
	head, err := engine.Ledger.Head(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, ref := range slices.SortedFunc(slices.Values(head.Inventory()), manifest.Ref.Compare) {
		obj, err := engine.Reader.Get(ctx, ref)
		if err != nil {
			return nil, err
		}
		state := "present"
		switch {
		case obj == nil:
			state = "absent"
		case obj.Deleting:
			state = "being deleted"
		case slices.Contains(head.Stale, ref):
			state = "from an earlier revision"
		case obj.Workload != nil:
			state = cmp.Or(obj.Workload.Waiting, "ready")
		}
		objects = append(objects, objectStatus{Ref: ref, State: state})
	}
	return objects, nil
}

package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/migrate/olmv0"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/render/expand"
)

const subscriptionsUsage = " (NAMESPACE/SUBSCRIPTION... | --all)"

func NewMigrateCommand() *cobra.Command {
	return ui.NewGroup("migrate", "Move operators over from OLMv0, OLMv1 or Helm, or back",
		newMigrateConvertCommand(), newMigrateCheckCommand(), newMigrateApplyCommand(), newMigrateRollbackCommand())
}

// migration is what check, apply and rollback share.
type migration struct {
	olmv0.Migrator
	cmd     *cobra.Command
	cluster connect.PipelineFlags
	all     bool
	timeout time.Duration
	// olmv1Namespace is that of OLMv1's controllers.
	olmv1Namespace string
}

func newMigration(cmd *cobra.Command) *migration {
	m := &migration{cmd: cmd}
	m.cluster.Add(cmd)
	cmd.Flags().BoolVar(&m.all, "all", false, "every operator")
	cmd.Flags().StringVar(&m.olmv1Namespace, "olmv1-namespace", "",
		"with --from olmv1, the namespace of its controllers (default: olmv1-system, or OpenShift's)")
	return m
}

func (m *migration) addCheckFlags() {
	addTrustFlag(m.cmd, &m.Trusted)
	connect.AddRegistryFlags(m.cmd)
}

func (m *migration) addWriteFlags() {
	m.cmd.Flags().DurationVar(&m.timeout, "timeout", 10*time.Minute, "how long one operator may take")
}

// connect returns the Subscriptions that the arguments name, which for --all are none.
func (m *migration) connect(args []string) (names []olmv0.Key, _ error) {
	if m.all == (len(args) > 0) {
		return nil, ui.Usagef("give either NAMESPACE/SUBSCRIPTION or --all")
	}
	for _, arg := range args {
		namespace, name, _ := strings.Cut(arg, "/")
		if namespace == "" || name == "" {
			return nil, ui.Usagef("%q: write NAMESPACE/SUBSCRIPTION", arg)
		}
		names = append(names, olmv0.Key{Namespace: namespace, Name: name})
	}
	engine, err := m.cluster.Pipeline(m.cmd.Context())
	if err != nil {
		return nil, err
	}
	m.Client, m.Namespace, m.Settle = engine.Client, engine.Namespace, olmv0.DefaultSettle
	m.Report = func(olmv0.Key, string) {}
	if ui.StderrIsTerminal() {
		m.Report = func(key olmv0.Key, step string) { ui.PrintLine(m.cmd.ErrOrStderr(), "%s: %s", key, step) }
	}
	return names, nil
}

func (m *migration) check(args []string) ([]*olmv0.SubscriptionPlan, error) {
	names, err := m.connect(args)
	if err != nil {
		return nil, err
	}
	if _, err := connect.ListExtensions(m.cmd.Context(), m.Client); err != nil {
		return nil, err
	}
	m.Catalogs, err = (&connect.CatalogFlags{Cluster: m.cluster.ClusterFlags}).LoadFromCluster(m.cmd)
	if err != nil && !errors.Is(err, connect.ErrNoCatalog) {
		return nil, fmt.Errorf("read the cluster's catalogs: %w", err)
	}
	images, err := connect.ImageClient(m.cmd)
	if err != nil {
		return nil, err
	}
	m.Pull = func(ctx context.Context, ref string) (*bundle.Bundle, error) {
		stages := pipeline.New(pipeline.Options{Client: m.Client, Namespace: m.Namespace})
		pulled, err := stages.PullImage(ctx, images, "", ref)
		if err != nil {
			return nil, err
		}
		return expand.AsBundle(pulled.Bundle)
	}
	plans, err := m.Check(m.cmd.Context(), names)
	if err == nil && len(plans) == 0 {
		fmt.Fprintln(m.cmd.ErrOrStderr(), "the cluster has no Subscription")
	}
	return plans, err
}

// execute does the plans that are ready. One that fails holds back only those that must follow it.
func (m *migration) execute(
	plans []*olmv0.SubscriptionPlan,
	do func(context.Context, *olmv0.SubscriptionPlan) error,
	done func(*olmv0.SubscriptionPlan) string,
) error {
	for _, plan := range plans {
		if !plan.Ready {
			continue
		}
		i := slices.IndexFunc(plan.After, func(first *olmv0.SubscriptionPlan) bool {
			return first.Err != nil || !first.Ready
		})
		if i >= 0 {
			plan.Err = fmt.Errorf("left alone, since %s had to go first", plan.After[i].Subscription)
		} else {
			ctx, cancel := context.WithTimeout(m.cmd.Context(), m.timeout)
			plan.Err = do(ctx, plan)
			cancel()
		}
		switch {
		case plan.Err != nil:
			ui.PrintLine(m.cmd.ErrOrStderr(), "error: %s: %v", plan.Subscription, plan.Err)
		case plan.Ready:
			ui.PrintLine(m.cmd.OutOrStdout(), "%s: %s", plan.Subscription, done(plan))
		default:
			printPlans(m.cmd.ErrOrStderr(), []*olmv0.SubscriptionPlan{plan})
		}
		if m.cmd.Context().Err() != nil {
			break
		}
	}
	return exitError(plans)
}

// exitError turns plans into an exit code.
func exitError(plans []*olmv0.SubscriptionPlan) error {
	var failed []string
	for _, plan := range plans {
		if plan.Err != nil {
			failed = append(failed, plan.Subscription)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("not finished with %s; once the cause is gone, run the command again",
			strings.Join(failed, ", "))
	}
	if slices.ContainsFunc(plans, func(plan *olmv0.SubscriptionPlan) bool { return !plan.Ready }) {
		return ui.ErrReported
	}
	return nil
}

func newMigrateCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check" + subscriptionsUsage,
		Short: "Say which operators can move, and what would change",
		Long: "Say which operators can move, and what would change. " +
			"This writes nothing, and exits with 1 if one cannot.",
		Example: "  olmx migrate check --all\n  olmx migrate check storage/etcd -o json\n" +
			"  olmx migrate check --from helm keda/keda --repository oci://registry.example.com/charts",
	}
	m := newMigration(cmd)
	m.addCheckFlags()
	output := ui.OutputFlag(cmd, "text", "json")
	helm := addHelmFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *helm.from == fromOLMv1 {
			return m.showHandovers(args, *output)
		}
		if helm.areSet() {
			return m.showHelmCheck(args, helm, *output)
		}
		plans, err := m.check(args)
		if err != nil {
			return err
		}
		if *output == "json" {
			err = ui.PrintJSON(cmd.OutOrStdout(), append([]*olmv0.SubscriptionPlan{}, plans...))
		} else {
			printPlans(cmd.OutOrStdout(), plans)
		}
		return cmp.Or(err, exitError(plans))
	}
	return cmd
}

func newMigrateApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply" + subscriptionsUsage,
		Short: "Take running operators over from OLMv0, OLMv1 or Helm, without a restart",
		Long: `Take running operators over from OLMv0, without a restart.
With --from olmv1, beside OLMv1, the arguments name its ClusterExtensions.
With --from helm and --repository, the argument is a Helm release, as NAMESPACE/RELEASE.

Those that "olmx migrate check" refuses are left untouched, and the others go on.
After an interruption, run it again, or run "olmx migrate rollback".`,
		Example: "  olmx migrate apply storage/etcd\n  olmx migrate apply --all --yes --backup olmv0.json",
	}
	m := newMigration(cmd)
	m.addCheckFlags()
	m.addWriteFlags()
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	file := cmd.Flags().String("backup", "",
		"also add the backups to this `file`; they hold the keys of the operators' webhooks")
	helm := addHelmFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if (helm.areSet() || *helm.from == fromOLMv1) && *file != "" {
			return ui.Usagef("--backup cannot be used with --from %s, whose backup is in olmx's namespace", *helm.from)
		}
		if *helm.from == fromOLMv1 {
			return m.handOver(args, *yes)
		}
		if helm.areSet() {
			return m.applyHelm(args, helm, *yes)
		}
		plans, err := m.check(args)
		if err != nil {
			return err
		}
		printPlans(cmd.ErrOrStderr(), plans)
		moving := slices.DeleteFunc(slices.Clone(plans), func(plan *olmv0.SubscriptionPlan) bool {
			return !plan.Ready || plan.Moved
		})
		if len(moving) == 0 {
			return exitError(plans)
		}
		if !*yes && !ui.Confirm(cmd, fmt.Sprintf("Move %d of %d to olmx?", len(moving), len(plans))) {
			return ui.Refuse(errors.New("nothing was changed; answer yes, or use --yes"))
		}
		if *file != "" {
			if err := checkBackupFile(*file); err != nil {
				return err
			}
			m.Copy = func(b *olmv0.Backup) error { return appendBackup(*file, b) }
		}
		return m.execute(plans, m.Apply, func(plan *olmv0.SubscriptionPlan) string {
			return "moved to the ClusterExtension " + plan.Extension.Name
		})
	}
	return cmd
}

func newMigrateRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback" + subscriptionsUsage,
		Short: "Return operators to OLMv0, OLMv1 or Helm",
		Long: `Return operators to OLMv0, from the backup that "olmx migrate apply" made, however far that came.
It refuses before any write where OLMv0 could not take the operator, and keeps the backup until the CSV
has succeeded. Every custom resource stays. Changes to the ClusterExtension since the move are lost.
--all passes over operators that have been uninstalled.

With --from olmv1 it writes OLMv1's releases from what runs now, and refuses before any write what
OLMv1 could not carry. Beside OLMv1, the arguments name extensions. An olmx that has replaced OLMv1
goes back with --all, and is removed.

With --from helm it gives one NAMESPACE/RELEASE back to Helm, at the version that was taken over.`,
		Example: "  olmx migrate rollback storage/etcd\n  olmx migrate rollback --from olmv1 --all --dry-run",
	}
	m := newMigration(cmd)
	m.addWriteFlags()
	file := cmd.Flags().String("backup", "", "a `file` from apply --backup, for backups that the cluster has lost")
	from := ui.ChoiceFlag(cmd, "from", "", "the installer that the operators came from", "olmv0", fromOLMv1, fromHelm)
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask; only a rollback to OLMv1 does")
	dryRun := cmd.Flags().Bool("dry-run", false, "only say what would happen")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *from == fromHelm && *file != "" {
			return ui.Usagef("--backup cannot be used with --from helm, whose backup is in olmx's namespace")
		}
		if *from == fromHelm {
			return m.rollBackToHelm(args, *dryRun)
		}
		if *from == fromOLMv1 && *file != "" {
			return ui.Usagef("--backup cannot be used with --from olmv1, which goes by what runs now")
		}
		if *from == fromOLMv1 {
			return m.rollBackToOLMv1(args, *dryRun, *yes)
		}
		names, err := m.connect(args)
		if err != nil {
			return err
		}
		var fromFile map[olmv0.Key]*olmv0.Backup
		if *file != "" {
			if fromFile, err = readBackups(*file); err != nil {
				return err
			}
		}
		plans, err := m.PlanRollback(cmd.Context(), names, fromFile)
		if err != nil {
			return err
		}
		if len(plans) == 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "the namespace %s has no backup\n", m.Namespace)
		}
		for _, plan := range plans {
			switch {
			case plan.Uninstalled:
				ui.PrintLine(cmd.ErrOrStderr(), "%s: passed over, since it has been uninstalled", plan.Subscription)
			case !plan.Ready:
				printPlans(cmd.ErrOrStderr(), []*olmv0.SubscriptionPlan{plan})
			case *dryRun:
				ui.PrintLine(cmd.OutOrStdout(), "%s: ready; returns to OLMv0", plan.Subscription)
				ui.PrintIndented(cmd.OutOrStdout(), plan.Findings.Lines())
			}
		}
		if *dryRun {
			return exitError(plans)
		}
		plans = slices.DeleteFunc(plans, func(plan *olmv0.SubscriptionPlan) bool { return plan.Uninstalled })
		return m.execute(plans, m.Rollback, func(plan *olmv0.SubscriptionPlan) string {
			said := append([]string{"returned to OLMv0"}, plan.Notes...)
			if plan.Unconfirmed {
				said = append(said, "OLMv0 has not looked at the CSV, so the backup stays; check that OLMv0 runs")
			}
			return strings.Join(said, "; ")
		})
	}
	return cmd
}

// checkBackupFile refuses to add to a file that holds anything but backups.
func checkBackupFile(name string) (err error) {
	if info, statErr := os.Stat(name); statErr == nil && info.Size() > 0 {
		_, err = readBackups(name)
	}
	return err
}

// appendBackup keeps what the file has, which may be the only other copy of an earlier run's backups.
func appendBackup(name string, b *olmv0.Backup) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(b.Encode(file), file.Sync(), file.Close())
}

func readBackups(name string) (map[olmv0.Key]*olmv0.Backup, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	backups, err := olmv0.ReadBackups(file)
	if err != nil {
		return nil, ui.Refuse(fmt.Errorf("%s: %w", name, err))
	}
	return backups, nil
}

func printPlans(w io.Writer, plans []*olmv0.SubscriptionPlan) {
	for _, plan := range plans {
		ui.PrintLine(w, "%s: %s", plan.Subscription, headline(plan))
		ui.PrintIndented(w, plan.Findings.Lines())
		if plan.Ready {
			ui.PrintIndented(w, plan.Effects.Lines())
		}
	}
}

func headline(plan *olmv0.SubscriptionPlan) string {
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
	return fmt.Sprintf("ready; becomes the ClusterExtension %s at %s, %s",
		plan.Extension.Name, plan.Extension.Spec.Source.Catalog.Version, upgrades)
}

package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/migrate/olmv0"
)

func newMigrateCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check" + subscriptionsUsage,
		Short:   "Say which operators can move, and what would change",
		Long:    "Say which operators can move, and what would change. This writes nothing, and exits with 1 if one cannot.",
		Example: "  olmx migrate check --all\n  olmx migrate check storage/etcd -o json",
	}
	m := newMigration(cmd)
	m.addCheckFlags()
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		plans, err := m.check(args)
		if err != nil {
			return err
		}
		if *output == "json" {
			err = printJSON(cmd.OutOrStdout(), append([]*olmv0.Plan{}, plans...))
		} else {
			printPlans(cmd.OutOrStdout(), plans)
		}
		return cmp.Or(err, outcomeOf(plans))
	}
	return cmd
}

func newMigrateApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply" + subscriptionsUsage,
		Short: "Take running operators over from OLMv0, without a restart",
		Long: `Take running operators over from OLMv0, without a restart.

Those that "olmx migrate check" refuses are left untouched, and the others go on.
After an interruption, run it again, or run "olmx migrate rollback".`,
		Example: "  olmx migrate apply storage/etcd\n  olmx migrate apply --all --yes --backup olmv0.json",
	}
	m := newMigration(cmd)
	m.addCheckFlags()
	m.addWriteFlags()
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	file := cmd.Flags().String("backup", "", "also add the backups to this `file`; they hold the keys of the operators' webhooks")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		plans, err := m.check(args)
		if err != nil {
			return err
		}
		printPlans(cmd.ErrOrStderr(), plans)
		moving := slices.DeleteFunc(slices.Clone(plans), func(plan *olmv0.Plan) bool { return !plan.Ready || plan.Moved })
		if len(moving) == 0 {
			return outcomeOf(plans)
		}
		if !*yes && !confirm(cmd, fmt.Sprintf("Move %d of %d to olmx?", len(moving), len(plans))) {
			return refuse(errors.New("nothing was changed; answer yes, or use --yes"))
		}
		if *file != "" {
			m.Copy = func(b *olmv0.Backup) error { return appendBackup(*file, b) }
		}
		return m.carryOut(plans, m.Apply, func(plan *olmv0.Plan) string { return "moved to the ClusterExtension " + plan.Extension.Name })
	}
	return cmd
}

func confirm(cmd *cobra.Command, question string) bool {
	fmt.Fprint(cmd.ErrOrStderr(), question+" [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // No answer is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-cmd.Context().Done():
		return false
	case word := <-answer:
		return word == "y" || word == "yes"
	}
}

func newMigrateRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback" + subscriptionsUsage,
		Short: "Return operators to OLMv0",
		Long: `Return operators to OLMv0, from the backup that "olmx migrate apply" made, however far that came.
Every custom resource stays. Changes to the ClusterExtension since the move are lost.`,
		Example: "  olmx migrate rollback storage/etcd",
	}
	m := newMigration(cmd)
	m.addWriteFlags()
	file := cmd.Flags().String("backup", "", "a `file` from apply --backup, for backups that the cluster has lost")
	cmd.Flags().BoolP("yes", "y", false, "has no effect, since rollback does not ask; scripts may pass it as they do to apply")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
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
		printPlans(cmd.ErrOrStderr(), slices.DeleteFunc(slices.Clone(plans), func(plan *olmv0.Plan) bool { return plan.Ready }))
		return m.carryOut(plans, m.Rollback, func(*olmv0.Plan) string { return "returned to OLMv0" })
	}
	return cmd
}

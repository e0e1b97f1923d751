package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/migrate/olmv0"
	bundlesource "olmx.dev/olmx/internal/source"
)

const subscriptionsUsage = " (NAMESPACE/SUBSCRIPTION... | --all)"

func newMigrateCommand() *cobra.Command {
	return newGroup("migrate", "Move operators over from OLMv0",
		newMigrateConvertCommand(), newMigrateCheckCommand(), newMigrateApplyCommand(), newMigrateRollbackCommand())
}

// migration is what check, apply and rollback share.
type migration struct {
	olmv0.Migrator
	cmd     *cobra.Command
	cluster engineFlags
	all     bool
	timeout time.Duration
}

func newMigration(cmd *cobra.Command) *migration {
	m := &migration{cmd: cmd}
	m.cluster.add(cmd)
	cmd.Flags().BoolVar(&m.all, "all", false, "every Subscription")
	return m
}

func (m *migration) addCheckFlags() {
	addTrustFlag(m.cmd, &m.Trusted)
	addRegistryFlags(m.cmd)
}

func (m *migration) addWriteFlags() {
	m.cmd.Flags().DurationVar(&m.timeout, "timeout", 10*time.Minute, "how long one operator may take")
}

// connect returns the Subscriptions that the arguments name, which for --all are none.
func (m *migration) connect(args []string) (names []olmv0.Key, _ error) {
	if m.all == (len(args) > 0) {
		return nil, usagef("give either NAMESPACE/SUBSCRIPTION or --all")
	}
	for _, arg := range args {
		namespace, name, _ := strings.Cut(arg, "/")
		if namespace == "" || name == "" {
			return nil, usagef("%q: write NAMESPACE/SUBSCRIPTION", arg)
		}
		names = append(names, olmv0.Key{Namespace: namespace, Name: name})
	}
	engine, err := m.cluster.engine()
	if err != nil {
		return nil, err
	}
	m.Client, m.Namespace, m.Settle = engine.Client, engine.Namespace, olmv0.DefaultSettle
	m.Report = func(olmv0.Key, string) {}
	if stderr, ok := m.cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(stderr.Fd())) {
		m.Report = func(key olmv0.Key, step string) { printLine(stderr, "%s: %s", key, step) }
	}
	return names, nil
}

func (m *migration) check(args []string) ([]*olmv0.Plan, error) {
	names, err := m.connect(args)
	if err != nil {
		return nil, err
	}
	if _, err := listExtensions(m.cmd.Context(), m.Client); err != nil {
		return nil, err
	}
	m.Catalogs, err = (&catalogFlags{cluster: m.cluster.clusterFlags}).loadFromCluster(m.cmd)
	if err != nil && !errors.Is(err, errNoCatalog) {
		return nil, fmt.Errorf("read the cluster's catalogs: %w", err)
	}
	images, err := imageClient(m.cmd)
	if err != nil {
		return nil, err
	}
	m.Pull = func(ctx context.Context, ref string) (*bundle.Bundle, error) {
		pulled, err := bundlesource.Pull(ctx, images, ref)
		return pulled.Bundle, err
	}
	plans, err := m.Check(m.cmd.Context(), names)
	if err == nil && len(plans) == 0 {
		fmt.Fprintln(m.cmd.ErrOrStderr(), "the cluster has no Subscription")
	}
	return plans, err
}

// carryOut does the plans that are ready. One that fails holds back only those that must follow it.
func (m *migration) carryOut(plans []*olmv0.Plan, do func(context.Context, *olmv0.Plan) error, done func(*olmv0.Plan) string) error {
	for _, plan := range plans {
		if !plan.Ready {
			continue
		}
		if i := slices.IndexFunc(plan.After, func(first *olmv0.Plan) bool { return first.Err != nil || !first.Ready }); i >= 0 {
			plan.Err = fmt.Errorf("left alone, since %s had to go first", plan.After[i].Subscription)
		} else {
			ctx, cancel := context.WithTimeout(m.cmd.Context(), m.timeout)
			plan.Err = do(ctx, plan)
			cancel()
		}
		switch {
		case plan.Err != nil:
			printLine(m.cmd.ErrOrStderr(), "error: %s: %v", plan.Subscription, plan.Err)
		case plan.Ready:
			printLine(m.cmd.OutOrStdout(), "%s: %s", plan.Subscription, done(plan))
		default:
			printPlans(m.cmd.ErrOrStderr(), []*olmv0.Plan{plan})
		}
		if m.cmd.Context().Err() != nil {
			break
		}
	}
	return outcomeOf(plans)
}

// outcomeOf turns plans into an exit code.
func outcomeOf(plans []*olmv0.Plan) error {
	var failed []string
	for _, plan := range plans {
		if plan.Err != nil {
			failed = append(failed, plan.Subscription)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("not finished with %s; once the cause is gone, run the command again", strings.Join(failed, ", "))
	}
	if slices.ContainsFunc(plans, func(plan *olmv0.Plan) bool { return !plan.Ready }) {
		return errReported
	}
	return nil
}

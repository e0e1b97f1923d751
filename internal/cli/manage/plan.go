package manage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/profile"
)

func NewPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan NAME | -f FILE [--base FILE --catalog CATALOG] | PACKAGE --catalog CATALOG -n NAMESPACE",
		Short: "Show what an install or an upgrade means: permissions, CRDs, webhooks, images",
		Long: `Show what an install or an upgrade means, over all of its steps. Nothing is written.

NAME and -f ask the cluster. With --catalog none is needed, and the argument is a package.
With --base or --base-ref none is needed either: it plans the change from those files to these, for every profile.
The exit code is 1 if the controller would refuse a step.`,
		Example: `  olmx plan argocd --to 0.18.0
  olmx plan -f extension.yaml
  olmx plan -f fleet/ --base-ref origin/main --catalog ./catalog -o markdown
  olmx plan argocd-operator --catalog ./catalog -n argocd --from 0.15.0`,
		Args: ui.Arguments("[NAME]"),
	}
	r := reviewer{connection: connection{cmd: cmd}}
	var wanted newExtension
	r.flags.Add(cmd)
	wanted.add(cmd)
	connect.AddRegistryFlags(cmd)
	cmd.ValidArgsFunction = r.flags.CompleteExtensions
	files := connect.FilesFlag(cmd, "ClusterExtensions or sets")
	chosen := cmd.Flags().String("profile", "",
		"the profile of a set that this cluster is to run (default: the set's own)")
	catalogs := cmd.Flags().StringArray("catalog",
		nil, "a catalog directory or image, to plan without a cluster; repeatable")
	from := cmd.Flags().String("from", "", "with --catalog, the `version` that is installed (default: none)")
	to := cmd.Flags().String("to", "", "the `version` to go to (default: as far as the spec allows)")
	full := cmd.Flags().Bool("full", false, "shorten no list")
	var base baseFlags
	cmd.Flags().StringArrayVar(&base.files, "base", nil, "a file or a directory with what is installed now; repeatable")
	cmd.Flags().StringVar(&base.revision, "base-ref", "",
		"the Git `revision` that has the files as they are installed now")
	output := ui.OutputFlag(cmd, "text", "json", "markdown")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		var plans []*upgradePlan
		switch offline := len(*catalogs) > 0; {
		case base.isSet() && (len(*files) == 0 || len(args) > 0 || *from != "" || *to != "" || wanted.isSet()):
			return ui.Usagef("--base and --base-ref go with -f, --catalog and --profile alone")
		case base.isSet():
			fleet, err := r.planFleet(*files, base, *catalogs, *chosen)
			if err != nil {
				return err
			}
			return fleet.show(cmd.OutOrStdout(), *output, *full)
		case *output == "markdown":
			return ui.Usagef("-o markdown goes with --base or --base-ref")
		case (len(args) > 0) == (len(*files) > 0):
			return ui.Usagef("give either NAME or -f FILE")
		case offline && len(args) == 0, !offline && (*from != "" || wanted.isSet()):
			return ui.Usagef("--catalog goes with PACKAGE or --base, and --from, -n, --channel and --config go with --catalog")
		case len(*files) > 0 && *to != "":
			return ui.Usagef("--to does not go with -f, whose spec says how far to go")
		case offline:
			wanted.version = *to
			plans, err = one(r.planOffline(args[0], &wanted, *catalogs, *from))
		case len(args) > 0:
			plans, err = r.planNamed(args[0], *to)
		default:
			plans, err = r.planFiles(*files, *chosen)
		}
		if err != nil && len(plans) == 0 {
			return err
		}
		shown := showPlans(cmd, plans, *output, *full, err != nil)
		return cmp.Or(err, shown)
	}
	return cmd
}

func one(p *upgradePlan, err error) ([]*upgradePlan, error) {
	if err != nil {
		return nil, err
	}
	return []*upgradePlan{p}, nil
}

// planEach goes on past an extension that is refused, and returns the others' plans beside that error.
func planEach(
	extensions []*v1.ClusterExtension, planOne func(*v1.ClusterExtension) (*upgradePlan, error),
) (plans []*upgradePlan, _ error) {
	var refusals []error
	for _, ext := range extensions {
		switch p, err := planOne(ext); {
		case ui.IsRefusal(err):
			refusals = append(refusals, fmt.Errorf("%s: %w", ext.Name, err))
		case err != nil:
			return nil, fmt.Errorf("%s: %w", ext.Name, err)
		default:
			plans = append(plans, p)
		}
	}
	return plans, errors.Join(refusals...)
}

// showPlans prints the plan of one extension as an object, and those of several as a list. partial says that
// some have none.
func showPlans(cmd *cobra.Command, plans []*upgradePlan, format string, full, partial bool) (err error) {
	switch {
	case format == "json" && len(plans) == 1 && !partial:
		err = ui.PrintJSON(cmd.OutOrStdout(), plans[0])
	case format == "json":
		err = ui.PrintJSON(cmd.OutOrStdout(), plans)
	default:
		for _, p := range plans {
			err = errors.Join(err, p.print(cmd.OutOrStdout(), full))
		}
	}
	if err == nil && slices.ContainsFunc(plans, (*upgradePlan).isRefused) {
		return ui.ErrReported
	}
	return err
}

func (r *reviewer) planOffline(pkg string, wanted *newExtension, catalogs []string, from string) (*upgradePlan, error) {
	ext, err := wanted.build(r.cmd, pkg)
	if err != nil {
		return nil, err
	}
	sources, err := (&connect.CatalogFlags{Names: catalogs}).Load(r.cmd)
	if err != nil {
		return nil, err
	}
	store := catalog.NewStore(sources...)
	var installed *release.Bundle
	if from != "" {
		// The channel is the one to follow, which need not have the version that is installed.
		found, err := store.Resolve(catalog.Request{Package: pkg, Version: from})
		if err != nil {
			return nil, ui.Refuse(fmt.Errorf("--from: %w", err))
		}
		installed = &release.Bundle{
			Package: pkg, Name: found.Name, Version: found.Version, Release: found.Release, Image: found.Image,
		}
	}
	r.engine = pipeline.New(pipeline.Options{Cluster: pipeline.Offline(), Catalogs: store, AssumesRequirements: true})
	if err := r.useRegistries(); err != nil {
		return nil, err
	}
	if err := r.engine.AssumeInstalled(r.cmd.Context(), ext, installed); err != nil {
		return nil, err
	}
	return r.review(ext)
}

// planNamed takes an extension, or set/NAME for a set's.
func (r *reviewer) planNamed(name, to string) ([]*upgradePlan, error) {
	if err := r.connect(true); err != nil {
		return nil, err
	}
	extensions, err := r.named(name, to == "")
	if err != nil {
		return nil, err
	}
	return planEach(extensions, func(ext *v1.ClusterExtension) (*upgradePlan, error) {
		wanted := ext.DeepCopy()
		if err := goTo(wanted, to); err != nil {
			return nil, err
		}
		r.warnIfPaused(wanted)
		return r.reviewWayTo(to, ext, wanted)
	})
}

func (r *reviewer) named(name string, mayBeSet bool) ([]*v1.ClusterExtension, error) {
	setName, isSet := strings.CutPrefix(name, "set/")
	ext, err := connect.GetExtension(r.cmd.Context(), r.engine.Client, setName)
	if err == nil && !isSet {
		return []*v1.ClusterExtension{ext}, nil
	} else if !mayBeSet {
		return nil, cmp.Or(err, ui.Usagef("--to goes with one extension"))
	}
	all, listErr := connect.ListExtensions(r.cmd.Context(), r.engine.Client)
	all = slices.DeleteFunc(all, func(ext *v1.ClusterExtension) bool { return ext.Labels[profile.SetLabel] != setName })
	if len(all) > 0 {
		return all, nil
	}
	return nil, cmp.Or(listErr, err, ui.Refuse(fmt.Errorf("the set %q has no extensions", setName)))
}

func goTo(ext *v1.ClusterExtension, version string) error {
	switch {
	case version == "":
	case ext.Spec.Source.Helm != nil:
		ext.Spec.Source.Helm.Version = version
		ext.Generation++
	case ext.Spec.Source.Catalog == nil:
		return ui.Refuse(fmt.Errorf("%s comes from an image, which has no other version; change spec.source.image.ref",
			ext.Name))
	default:
		ext.Spec.Source.Catalog.Version = version
		ext.Generation++
	}
	return nil
}

func (r *reviewer) planFiles(names []string, chosen string) ([]*upgradePlan, error) {
	in, extensions, err := connect.ReadExtensions(r.cmd, names, chosen)
	if err == nil {
		extensions, err = r.connectFor(in, extensions)
	}
	if err != nil {
		return nil, err
	}
	var wanted []*v1.ClusterExtension
	for _, file := range extensions {
		wanted = append(wanted, file.ClusterExtension)
	}
	for _, ext := range wanted {
		if applied := ext.DeepCopy(); r.asApplied(applied) == nil { // Its own plan says why not.
			// Each has a plan of its own, and needs none under its dependent's.
			r.others, r.planned = append(r.others, applied), append(r.planned, applied.Name)
		}
	}
	plans, refused := planEach(wanted, func(ext *v1.ClusterExtension) (*upgradePlan, error) {
		if err := r.asApplied(ext); err != nil {
			return nil, err
		}
		r.warnIfPaused(ext)
		p, err := r.review(ext)
		if err != nil {
			return nil, err
		}
		for _, change := range p.forecast.Changes[1:] {
			r.planned = append(r.planned, change.Steps[0].Extension.Name)
		}
		return p, nil
	})
	leaving, err := leavingExtensions(r.cmd.Context(), r.engine.Client, in.Sets, extensions)
	for _, ext := range leaving {
		ui.PrintWarnings(r.cmd, fmt.Sprintf("%s leaves its set, and is removed under the policy %s",
			ext.Name, cmp.Or(ext.Spec.DeletionPolicy, v1.DeletionPolicyKeepData)))
		if removal, _ := r.forecastRemoval(ext); removal != nil { // Not everyone may read the ledger.
			for _, name := range removal.Removed {
				ui.PrintWarnings(r.cmd, "its dependency "+name+" goes too, and that one's data stays")
			}
		}
	}
	return plans, cmp.Or(err, refused)
}

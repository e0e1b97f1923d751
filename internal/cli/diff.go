package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/preflight"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/rollout"
	bundlesource "olmx.dev/olmx/internal/source"
)

type extensionDiff struct {
	Name         string       `json:"name"`
	Bundle       string       `json:"bundle"`
	RestartsPods bool         `json:"restartsPods"`
	Objects      []objectDiff `json:"objects"`
}

type objectDiff struct {
	manifest.Ref
	Action       apply.Action `json:"action"`
	RestartsPods bool         `json:"restartsPods,omitempty"`
	Diff         string       `json:"diff"`
}

// differ compares ClusterExtensions from a file with one cluster.
type differ struct {
	cmd      *cobra.Command
	flags    engineFlags
	engine   *rollout.Engine
	images   *image.Client
	catalogs *catalog.Store // loaded when first needed
}

func newDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff -f FILE",
		Short: "Show what applying a ClusterExtension would change",
		Long: `Show what applying a ClusterExtension would change, and whether pods would restart.

It runs the controller's own plan and checks, and writes nothing. Values of Secrets are masked.
The exit code is 1 if anything would change.`,
		Example: "  olmx diff -f extension.yaml",
		Args:    arguments(),
	}
	d := differ{cmd: cmd}
	d.flags.add(cmd)
	addRegistryFlags(cmd)
	filename := cmd.Flags().StringP("filename", "f", "", "file with ClusterExtensions, or - for standard input")
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(*cobra.Command, []string) error {
		if *filename == "" {
			return usagef("-f FILE is required")
		}
		diffs, err := d.diffFile(*filename)
		if err != nil {
			return err
		}
		if *output == "json" {
			err = printJSON(cmd.OutOrStdout(), diffs)
		} else {
			printDiffs(cmd.OutOrStdout(), diffs)
		}
		if err == nil && slices.ContainsFunc(diffs, func(d extensionDiff) bool { return len(d.Objects) > 0 }) {
			return errReported
		}
		return err
	}
	return cmd
}

func (d *differ) diffFile(name string) (diffs []extensionDiff, _ error) {
	file, err := readInput(d.cmd, name)
	if err != nil {
		return nil, err
	}
	extensions := file.extensions()
	if len(extensions) == 0 {
		return nil, findings{{File: file.name, Message: "holds no ClusterExtension"}}
	}
	if d.engine, err = d.flags.engine(); err != nil {
		return nil, err
	}
	if d.images, err = imageClient(d.cmd); err != nil {
		return nil, err
	}
	for _, ext := range extensions {
		if len(ext.problems) > 0 {
			return nil, ext.problems
		}
		result, err := d.diff(ext.ClusterExtension)
		if _, unmet := errors.AsType[*preflight.UnmetError](err); unmet || errors.Is(err, apply.ErrBlocked) {
			err = refuse(err)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", ext.Name, ext.explain(err))
		}
		diffs = append(diffs, result)
	}
	return diffs, nil
}

func (d *differ) diff(ext *v1.ClusterExtension) (extensionDiff, error) {
	ctx := d.cmd.Context()
	if err := d.asApplied(ext); err != nil {
		return extensionDiff{}, err
	}
	past, err := d.engine.Past(ctx, ext)
	if err != nil {
		return extensionDiff{}, err
	}
	if past.Head != nil {
		d.engine.CertProvider = render.CertProvider(past.Head.CertProvider)
	}
	candidate, err := d.candidate(ext, past)
	if err != nil {
		return extensionDiff{}, err
	}
	next, err := d.engine.Prepare(ctx, ext, past, candidate)
	if err != nil {
		return extensionDiff{}, err
	}
	printWarnings(d.cmd, next.Revision.Warnings...)
	previews, err := d.engine.Applier.Preview(ctx, next.Plan)
	if err != nil {
		return extensionDiff{}, err
	}
	result := extensionDiff{Name: ext.Name, Bundle: candidate.Source.Name, Objects: []objectDiff{}}
	for _, preview := range previews {
		text, err := unified(preview)
		if err != nil {
			return extensionDiff{}, err
		}
		result.Objects = append(result.Objects, objectDiff{preview.Ref, preview.Action, preview.RestartsPods, text})
		result.RestartsPods = result.RestartsPods || preview.RestartsPods
	}
	return result, nil
}

// asApplied gives a manifest the identity and the status that it would have on the cluster.
func (d *differ) asApplied(ext *v1.ClusterExtension) error {
	var current v1.ClusterExtension
	if found, err := d.engine.Client.Get(d.cmd.Context(), extensionRef(ext.Name), &current); !found {
		return err
	}
	if current.Spec.Namespace != ext.Spec.Namespace {
		return refuse(fmt.Errorf("spec.namespace is %s on the cluster, and cannot change", current.Spec.Namespace))
	}
	ext.UID, ext.Generation, ext.Status = current.UID, current.Generation+1, current.Status
	return nil
}

func (d *differ) candidate(ext *v1.ClusterExtension, past rollout.Past) (rollout.Candidate, error) {
	ctx := d.cmd.Context()
	if d.catalogs == nil && ext.Spec.Source.Catalog != nil {
		sources, err := (&catalogFlags{cluster: d.flags.clusterFlags}).loadFromCluster(d.cmd)
		if err != nil {
			printWarnings(d.cmd, "the cluster's catalogs cannot be read: "+err.Error())
		}
		d.catalogs = catalog.NewStore(sources...)
	}
	chooser := bundlesource.Chooser{Catalogs: d.catalogs, Ledger: d.engine.Ledger}
	choice, unresolved := chooser.Choose(ctx, ext, past)
	if unresolved != nil {
		var ok bool
		if choice.Bundle, ok = bundlesource.StandIn(ext, past, unresolved); !ok {
			return rollout.Candidate{}, refuse(unresolved)
		}
	}
	return chooser.Load(ctx, ext.Name, choice, func(ref string) (bundlesource.Pulled, error) { return bundlesource.Pull(ctx, d.images, ref) })
}

func unified(preview apply.Preview) (string, error) {
	var sides [2][]byte
	for i, obj := range []*manifest.Object{preview.Before, preview.After} {
		if obj == nil {
			continue
		}
		var err error
		if sides[i], err = yaml.JSONToYAML(obj.JSON()); err != nil { // It sorts the keys, so both sides have one order.
			return "", err
		}
	}
	_, text, _ := strings.Cut(string(diff.Diff("live", sides[0], "planned", sides[1])), "+++ planned\n")
	return text, nil
}

func printDiffs(w io.Writer, diffs []extensionDiff) {
	for _, ext := range diffs {
		var restarted []string
		for _, obj := range ext.Objects {
			fmt.Fprintf(w, "--- %s\n+++ %[1]s (%s)\n%s", obj.Ref, obj.Action, obj.Diff)
			if obj.RestartsPods {
				restarted = append(restarted, obj.String())
			}
		}
		switch {
		case len(ext.Objects) == 0:
			fmt.Fprintf(w, "%s (%s): no changes\n", ext.Name, ext.Bundle)
		case len(restarted) == 0:
			fmt.Fprintf(w, "%s (%s): %d to change; no pod restarts\n", ext.Name, ext.Bundle, len(ext.Objects))
		default:
			fmt.Fprintf(w, "%s (%s): %d to change; pods restart in %s\n", ext.Name, ext.Bundle, len(ext.Objects), strings.Join(restarted, ", "))
		}
	}
}

package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/pipeline"
)

// connection runs the controller's stages against one cluster, for a command that writes none of their outcome.
type connection struct {
	cmd    *cobra.Command
	flags  engineFlags
	engine *pipeline.Pipeline
}

// connect sets the pipeline up as the cluster's controller has it.
func (c *connection) connect(needsCatalogs bool) (err error) {
	if c.engine, err = c.flags.engine(); err != nil {
		return err
	}
	images, err := imageClient(c.cmd)
	if err != nil {
		return err
	}
	c.engine.Pull = func(ctx context.Context, ext *v1.ClusterExtension, ref string) (pipeline.Pulled, error) {
		return c.engine.PullImage(ctx, images, ext.Name, ref)
	}
	c.engine.Verify = verifyForPreview(c.cmd, images)
	if err := c.engine.UseControllerFlags(c.cmd.Context()); err != nil || !needsCatalogs {
		return err
	}
	sources, err := (&catalogFlags{cluster: c.flags.clusterFlags}).loadFromCluster(c.cmd)
	if err != nil && !errors.Is(err, errNoCatalog) {
		return fmt.Errorf("the cluster's catalogs cannot be read: %w", err)
	}
	c.engine.Catalogs.Replace(sources)
	return nil
}

// asApplied gives a manifest the identity and the status that it would have on the cluster.
func (c *connection) asApplied(ext *v1.ClusterExtension) error {
	var current v1.ClusterExtension
	if found, err := c.engine.Client.Get(c.cmd.Context(), extensionRef(ext.Name), &current); !found {
		return err
	}
	if replaced, err := checkModule(&current, ext); replaced || err != nil {
		return err
	}
	if current.Spec.Namespace != ext.Spec.Namespace {
		return refuse(fmt.Errorf("spec.namespace is %s on the cluster, and cannot change", current.Spec.Namespace))
	}
	ext.UID, ext.Generation, ext.Status = current.UID, current.Generation, current.Status
	ext.Annotations = labels.Merge(current.Annotations, ext.Annotations)
	if a, b := ext.Spec.InlineConfig(), current.Spec.InlineConfig(); len(a) > 0 && len(b) > 0 && jsonpatch.Equal(a, b) {
		ext.Spec.Config = current.Spec.Config // As the server spells it.
	}
	// Only a new generation makes the controller look a tag up again. What the manifest leaves out has its default.
	if !bytes.Equal(ext.Spec.InlineConfig(), current.Spec.InlineConfig()) || !equality.Semantic.DeepDerivative(ext.Spec, current.Spec) {
		ext.Generation++
	}
	return nil
}

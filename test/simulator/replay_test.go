package simulator

import (
	"flag"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var replays = flag.Int("replays", 4, "how many sequences are replayed on the sandbox")

// replayedKinds need no control over the clock, and no fault.
var replayedKinds = []string{"install", "pin", "unpin", "unpin", "publish", "publish", "approve", "rollBack", "remove"}

// TestReplay keeps the cluster in memory honest: after each event, a real one must come to the same state.
func TestReplay(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a control plane")
	}
	started, err := sandbox.Start(t.Context(), sandbox.Options{})
	require.NoError(t, err)
	t.Cleanup(started.Stop)
	for seed := 1; seed <= *replays; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := scenarios(replayedKinds).Filter(func(s Scenario) bool { return len(s.Packages) > 2 && len(s.Events) > 5 }).Example(seed)
			for i := range s.Packages {
				p := &s.Packages[i]
				p.Window, p.FromImage, p.Polls = false, false, false
				for minor := range p.Releases {
					p.Releases[minor].Broken, p.Releases[minor].Guards = false, false
				}
			}
			r := replay{newWorld(t, fmt.Sprint("s", seed, "p"), s), t, harness.Cluster{Sandbox: started}}
			r.publish()
			r.run(Event{Kind: "install"})
			for _, e := range s.Events {
				r.run(e)
			}
		})
	}
}

type replay struct {
	w       *world
	t       *testing.T
	cluster harness.Cluster
}

func (r replay) publish() {
	var bundles []fs.FS
	for _, offered := range r.w.published {
		for _, b := range offered {
			if b.isChart {
				r.cluster.PushChart(r.t, r.w.chartFiles(b))
			} else {
				bundles = append(bundles, r.w.operator(b).FS())
			}
		}
	}
	r.cluster.Publish(r.t, r.w.prefix, bundles...)
}

func (r replay) run(e Event) {
	name := r.w.name(e.Package)
	before := r.w.extensions[name]
	r.t.Logf("%#v", e)
	events[e.Kind](r.w, e)
	switch after := r.w.extensions[name]; {
	case e.Kind == "publish":
		r.publish()
	case after == before:
	case e.Kind == "approve":
		r.cluster.OLMX(r.t, "", "approve", name, "--yes") // The digests are others there. It refuses a first install.
	default:
		r.apply(after)
	}
	r.w.settle(e.Choice)
	r.compare()
}

func (r replay) apply(simulated *v1.ClusterExtension) {
	ext := &v1.ClusterExtension{ObjectMeta: metav1.ObjectMeta{Name: simulated.Name}}
	require.NoError(r.t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		_, err := controllerutil.CreateOrUpdate(r.t.Context(), r.cluster.Client, ext, func() error {
			approval := ext.Annotations[v1.AnnotationApproved]
			ext.Spec, ext.Annotations = *simulated.Spec.DeepCopy(), labels.Merge(ext.Annotations, simulated.Annotations)
			ext.Annotations[v1.AnnotationApproved] = approval
			if source := ext.Spec.Source.Helm; source != nil {
				source.Repository = r.cluster.ChartRepository()
			}
			return nil
		})
		return err
	}))
	if simulated.DeletionTimestamp != nil {
		require.NoError(r.t, r.cluster.Client.Delete(r.t.Context(), ext))
	}
}

func (r replay) compare() {
	describe := func(ext *v1.ClusterExtension, ready bool, held *v1.PendingUpgrade) string {
		text := fmt.Sprintf("generated=%t ready=%t", isGenerated(ext), ready)
		if ext.Status.Install != nil {
			text += " " + ext.Status.Install.Bundle.Version
		}
		if held != nil && ext.DeletionTimestamp == nil {
			text += fmt.Sprint(" ", held.Reason, held.Path)
		}
		return text
	}
	simulated := map[string]string{}
	for name, ext := range r.w.extensions {
		var held *v1.PendingUpgrade
		if hold := r.w.last[name].Hold; hold != nil {
			held = &hold.PendingUpgrade
		}
		simulated[name] = describe(ext, r.w.isReady(name), held)
	}
	harness.Eventually(r.t, func(t *assert.CollectT) {
		actual, messages := map[string]string{}, ""
		for i := range r.w.Packages {
			var ext v1.ClusterExtension
			if r.cluster.Exists(t, "", r.w.name(i), &ext) {
				assert.True(t, ext.StatusIsCurrent())
				ready := harness.Condition(&ext, v1.TypeReady)
				actual[ext.Name] = describe(&ext, ready.Status == metav1.ConditionTrue, ext.Status.PendingUpgrade)
				messages += ext.Name + ": " + ready.Message + "\n"
			}
		}
		assert.Equal(t, simulated, actual, messages)
	})
	// In memory, every CRD has resources.
	for i := range r.w.Packages {
		o := harness.NewOperator(r.w.name(i), versionOf(0))
		if r.w.objects[manifest.CRDRef("widgets."+o.Group()).ID()] != nil {
			widget := o.Widget("v1", "data", map[string]any{})
			widget.SetNamespace(r.w.prefix + "all")
			harness.Eventually(r.t, func(t *assert.CollectT) {
				assert.NoError(t, client.IgnoreAlreadyExists(r.cluster.Client.Create(r.t.Context(), widget)))
			})
		}
	}
}

package simulator

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/sjson"
	helm "helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/types"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/render/templates"
	"olmx.dev/olmx/internal/render/templates/engine"
	"olmx.dev/olmx/test/fixtures"
)

// This file has the charts: their files, their repository, and the rules that only they have.

const chartRepository = "oci://example.com/charts"

const (
	chartRole = `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s},
  rules: [{apiGroups: [""], resources: [%[2]s], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}, subjects: [{kind: ServiceAccount, name: %[1]s}]}`
	chartPassword = `{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }} },
  stringData: {password: {{ randAlphaNum 16 | quote }} }}`
)

// chartFiles has what the bundle of a build would, and a password and hooks besides.
func (w *world) chartFiles(b *build) fs.FS {
	o := w.operator(b)
	crd, err := json.Marshal(o.CRDs[0])
	require.NoError(w.t, err)
	resources, before := "configmaps", fixtures.ChartHook(b.pkg+"-pre", "pre-install,pre-upgrade,pre-rollback", "hook-succeeded", 0)
	if b.ReadsSecrets {
		resources += ", secrets"
	}
	deployment := fixtures.ChartWorkload("Deployment", "args: ["+b.digest+"]")
	switch {
	case b.Broken && b.ByHook:
		before = strings.Replace(before, `default "1"`, `default "failing"`, 1)
	case b.Broken:
		deployment = strings.Replace(deployment, ".Chart.Version", `"broken"`, 1)
	}
	// Only a bundle's subjects are given their namespace.
	shipped := strings.ReplaceAll(strings.Join(o.Manifests, "\n---\n"),
		"kind: ServiceAccount,", "kind: ServiceAccount, namespace: {{ .Release.Namespace }},")
	documents := []string{
		shipped,
		deployment, fmt.Sprintf(chartRole, b.pkg, resources), chartPassword, before,
		fixtures.ChartHook(b.pkg+"-post", "post-install,post-upgrade,post-rollback", "", 0),
		fixtures.ChartHook(b.pkg+"-delete", "pre-delete", "", 0),
	}
	return fixtures.Chart(b.pkg, b.version(), "crds/crd.json", string(crd), "templates/all.yaml", strings.Join(documents, "\n---\n"))
}

var (
	// rendering is there since the engine expects a process of its own.
	rendering    sync.Mutex
	responses, _ = lru.New[[sha256.Size]byte, []byte](4096)
)

// runTemplates runs the worker's job in this process, and only once for each request.
func runTemplates(request templates.Request) (response *templates.Response, _ error) {
	request.Now = time.Time{}
	input, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	rendering.Lock()
	defer rendering.Unlock()
	answer, known := responses.Get(sha256.Sum256(input))
	if !known {
		var output bytes.Buffer
		if err := engine.Job(bytes.NewReader(input), &output); err != nil {
			return nil, err
		}
		answer = output.Bytes()
		responses.Add(sha256.Sum256(input), answer)
	}
	return response, json.Unmarshal(answer, &response)
}

func (w *world) pullChart(ref chart.Ref) (_ pipeline.Pulled, err error) {
	offered := w.published[len(w.published)-1]
	if w.registryDown {
		return pipeline.Pulled{}, fmt.Errorf("cannot pull %s", ref)
	}
	if ref.Range != "" {
		var versions []string
		for _, b := range offered {
			versions = append(versions, b.version())
		}
		ref, err = ref.Choose(versions)
		return pipeline.Pulled{Ref: ref.String()}, err
	}
	if ref.Digest == "" {
		ref.Digest = offered[slices.IndexFunc(offered, func(b *build) bool { return b.version() == ref.Version })].digest
	}
	return pipeline.Pulled{Bundle: w.source(w.builds[ref.Digest]), Ref: ref.String(), Digest: ref.Digest}, nil
}

func (w *world) Capabilities(context.Context) (plan.Capabilities, error) {
	return plan.Capabilities{KubeVersion: "v1.34.0"}, w.read()
}

func (w *world) Lookup(_ context.Context, ref manifest.Ref, _ string) ([]json.RawMessage, error) {
	if obj := w.objects[ref.ID()]; obj != nil {
		return []json.RawMessage{obj.JSON}, w.read()
	}
	return nil, w.read()
}

func (*world) HelmRelease(context.Context, types.NamespacedName) (*helm.Release, error) {
	return nil, nil
}

func (w *world) recordHooks(extension string, step plan.RecordHooks) error {
	return w.write(fmt.Sprint("record the hooks ", step.Chart.Done), func() {
		head := *w.head(extension)
		head.Chart = &step.Chart
		w.ledger[extension][head.Number-1] = &head
	})
}

// runJob ends a Job, and reports whether it had not ended before.
func (w *world) runJob(job *live.Object) bool {
	if job.Get("status").Exists() {
		return false
	}
	condition := "Complete"
	if strings.Contains(job.Get("spec.template").Raw, ":failing") {
		condition = "Failed"
	}
	data, _ := sjson.SetRaw(string(job.JSON), "status.conditions", `[{"type":"`+condition+`","status":"True"}]`)
	w.put(job.Ref, data)
	w.hooksRun[attemptOf(job)] = condition == "Complete"
	return true
}

func attemptOf(job *live.Object) string {
	return job.Get(`metadata.annotations.olmx\.dev/hook-attempt`).Str
}

// checkChartApply checks that a password stays, and that hooks run when they must and only then.
func (w *world) checkChartApply(steps *plan.Plan, obj manifest.Object, current *live.Object) {
	recorded := steps.Revision.Chart
	switch {
	case obj.Is(manifest.Secret) && current != nil:
		require.Equal(w.t, current.Get("data.password").Str, obj.Get("data.password").Str, "the password of %s changes", obj.Name)
	case obj.Is(manifest.Job):
		require.NotEqual(w.t, plan.Repair, steps.Direction, "%s runs for a repair", obj.Ref)
		require.Nil(w.t, w.restoring, "rule 9: a restore runs %s", obj.Ref)
		require.False(w.t, w.hooksRun[obj.Annotations["olmx.dev/hook-attempt"]] && !w.ledgerLost, "%s runs twice", obj.Ref)
		if strings.HasSuffix(obj.Name, "-delete") && w.objects[manifest.CRDRef("widgets."+steps.Extension.Name+".example.com").ID()] != nil {
			require.Equal(w.t, v1.DeletionPolicyDelete, steps.Extension.Spec.DeletionPolicy, "rule 3: %s runs", obj.Ref)
		}
	case obj.Is(manifest.Deployment) && recorded != nil && (current == nil || !sameTemplate(obj, current)) && !w.ledgerLost:
		hasRun := false
		for attempt, completed := range w.hooksRun {
			hasRun = hasRun || completed && strings.HasPrefix(attempt, "pre-"+recorded.Operation+"-"+recorded.Run)
		}
		require.True(w.t, hasRun, "the pods of %s change before its hook has run", obj.Name)
	}
}

package plan_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/crd"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/test/harness"
)

var errDeadConversion = errors.New(`conversion webhook for tea.example.com/v1, Kind=Widget failed: Post "https://tea-service": no endpoints`)

func plain(version string) *harness.Operator {
	return operator(version).WithWidgets(harness.Version("v1", "size: {type: integer}"))
}

func onlyV2(version string) *harness.Operator {
	return operator(version).WithWidgets(harness.Version("v2", "count: {type: integer}"))
}

// form sums a CRD up as its served versions, the storage version with a star, and its conversion.
func form(t *testing.T, obj manifest.Object) string {
	d, err := crd.Parse(obj.JSON())
	require.NoError(t, err)
	var parts []string
	for _, version := range d.Spec.Versions {
		if version.Served {
			parts = append(parts, version.Name+map[bool]string{true: "*"}[version.Storage])
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, " ") + map[bool]string{true: " webhook"}[d.ConvertsByWebhook()]
}

func TestWhatACRDServesUntilThePodsAreReady(t *testing.T) {
	both := func(version string) *harness.Operator {
		return operator(version).WithWidgets(harness.Version("v1", "size: {type: integer}"), harness.Version("v2", "size: {type: integer}"))
	}
	for name, tc := range map[string]struct {
		from, to     *harness.Operator
		until, after string
		first        string // the first step, if it is not the apply
	}{
		"a webhook and a storage version arrive": {from: plain("1.0.0"), to: operator("2.0.0").Converting("v2"), until: "v1* v2 webhook", after: "v1 v2* webhook"},
		"the storage version moves":              {from: operator("1.0.0").Converting("v1"), to: operator("2.0.0").Converting("v2"), until: "v1* v2 webhook", after: "v1 v2* webhook"},
		"it moves without a webhook":             {from: plain("1.0.0"), to: both("2.0.0"), until: "v1* v2", after: "v1 v2*"},
		"a webhook joins two equal versions":     {from: both("1.0.0"), to: both("2.0.0").WithConversion(), until: "v1 v2*", after: "v1 v2* webhook"},
		"a version and its webhook leave":        {from: operator("1.0.0").Converting("v2"), to: onlyV2("2.0.0"), until: "v1 v2* webhook", after: "v2*"},
		"the storage version leaves with them":   {from: operator("1.0.0").Converting("v2"), to: plain("2.0.0"), until: "v1* v2 webhook", after: "v1*", first: "patch CRD widgets versions"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t).run(tc.from).withResources()
			steps, err := c.make(c.desire(tc.to))
			require.NoError(t, err)
			change := changeOf(t, steps, manifest.CRD)
			require.NoError(t, change.Refusal)
			assert.Equal(t, tc.until, form(t, *change.Transitional))
			assert.Equal(t, tc.after, form(t, change.Object))
			lines := writes(steps)
			assert.Equal(t, cmp.Or(tc.first, "apply CRD widgets"), lines[0])
			assert.Contains(t, lines[slices.Index(lines, "apply Deployment tea"):], "apply CRD widgets")
		})
	}
}

func TestWhichCRDARollbackKeeps(t *testing.T) {
	colorful := harness.Version("v1", "size: {type: integer}, color: {type: string}")
	for name, tc := range map[string]struct {
		newer *harness.Operator
		kept  string
	}{
		"one that needs no webhook stays whole":         {operator("2.0.0").WithWidgets(colorful, harness.Version("v2", "")), "v1 v2*"},
		"of one that does, only the schema stays":       {operator("2.0.0").WithWidgets(colorful, harness.Version("v2", "")).WithConversion(), "v1*"},
		"one that lacks the older pods' version cannot": {onlyV2("2.0.0"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			ref := manifest.CRDRef("widgets.tea.example.com")
			c := newCluster(t).run(plain("1.0.0")).run(tc.newer)
			current := &live.Object{Ref: ref, JSON: []byte(c.objects[ref.ID()])}
			revised, ok := c.desire(plain("1.0.0")).Revise(plan.Findings{Unfit: []*live.Object{current}})
			if require.Equal(t, tc.kept != "", ok); ok {
				kept, _ := revised.Revision.Object(ref)
				assert.Equal(t, tc.kept, form(t, kept))
				assert.Contains(t, string(kept.Body), "color")
			}
		})
	}
}

func TestUnknownFieldsAreLeftOut(t *testing.T) {
	o := plain("1.0.0")
	o.CRDs[0].Spec.Versions[0].SelectableFields = []apiextensionsv1.SelectableField{{JSONPath: ".spec.size"}}
	unknown := plan.Findings{Unknown: []plan.UnknownFields{{Ref: manifest.CRDRef(o.CRDs[0].Name), Paths: []string{"spec.versions[0].selectableFields"}}}}
	revised, ok := newCluster(t).desire(o).Revise(unknown)
	require.True(t, ok)
	assert.NotContains(t, string(revised.Revision.Objects[0].Body), "selectableFields")
	assert.Contains(t, revised.Revision.Warnings[0], "has no field spec.versions[0].selectableFields")
	_, ok = revised.Revise(unknown)
	assert.False(t, ok, "or the pipeline would go round for ever")
}

func TestOnlyADeadWebhookOfTheExtensionIsBypassed(t *testing.T) {
	refusal := func(name string) error { return fmt.Errorf("failed calling webhook %q: connection refused", name) }
	for name, tc := range map[string]struct {
		down, serving bool
		err           error
		bypassed      bool
	}{
		"its own, with no pod":          {down: true, err: refusal("validate.tea.example.com"), bypassed: true},
		"its own, with ready pods":      {err: refusal("validate.tea.example.com")},
		"its own, with a stopping pod":  {down: true, serving: true, err: refusal("validate.tea.example.com")},
		"someone else's":                {down: true, err: refusal("policy.example.com")},
		"a denial is the webhook's say": {down: true, err: errors.New(`admission webhook "validate.tea.example.com" denied the request`)},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t).run(guarded("1.0.0"))
			if c.serving["tea-service"] = tc.serving; tc.down {
				c.set("Deployment", "status", "{}")
			}
			steps, err := c.make(c.desire(guarded("2.0.0")))
			require.NoError(t, err)
			assert.Equal(t, tc.bypassed, len(steps.RefusedByDeadWebhooks(tc.err)) > 0)
		})
	}
}

func TestAWebhookThatTheNewPodsLackIsBypassed(t *testing.T) {
	refusal := errors.New(`failed calling webhook "validate.tea.example.com": connection refused`)
	for name, next := range map[string]func(*cluster) *plan.Desired{
		"by the same rollout": func(c *cluster) *plan.Desired { return c.desire(plain("2.0.0")) },
		"by the way back":     func(c *cluster) *plan.Desired { return c.desire(guarded("1.0.0")) },
		"by the way back, once it is recorded": func(c *cluster) *plan.Desired {
			c.history.Head = c.desire(guarded("1.0.0")).Revision
			return c.resume()
		},
		"without a ledger": func(c *cluster) *plan.Desired {
			c.history.Head = nil
			return c.desire(guarded("1.0.0"))
		},
		"without a ledger, onwards": func(c *cluster) *plan.Desired {
			c.history.Head = nil
			return c.desire(plain("2.0.0"))
		},
		"by a removal": func(c *cluster) *plan.Desired { return c.remove(v1.DeletionPolicyOrphan) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t).run(guarded("1.0.0"))
			c.serving["tea-service"] = true
			c.start(plain("2.0.0"))
			steps, err := c.make(next(c))
			require.NoError(t, err)
			dead := steps.RefusedByDeadWebhooks(refusal)
			require.Len(t, dead, 1)
			assert.Empty(t, dead[0].Standing.Expression, "nobody else gets past it")
		})
	}
}

func TestOrphaningEndsWithTheWebhooks(t *testing.T) {
	c := newCluster(t).run(guarded("1.0.0"))
	steps, err := c.make(c.remove(v1.DeletionPolicyOrphan))
	require.NoError(t, err)
	last := steps.Phases[len(steps.Phases)-1]
	require.Len(t, last.Tasks, 1)
	assert.True(t, last.Tasks[0][0].(plan.Patch).Is(manifest.ValidatingWebhooks))
}

func TestAWebhookThatWasNotAdoptedYetGoesWithItsWorkload(t *testing.T) {
	for name, adopted := range map[string]bool{"whose workload was": true, "whose workload was let go too": false} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t).run(guarded("1.0.0"))
			c.set("Deployment", "status", "{}")
			for kind, orphaned := range map[string]bool{"Webhook": true, "Deployment": !adopted} {
				if orphaned {
					c.set(kind, "metadata.labels", "{}")
					c.set(kind, "metadata.annotations", "{olmx.dev/former-owner: tea/tea}")
				}
			}
			steps, err := c.make(c.remove(v1.DeletionPolicyKeepData))
			require.NoError(t, err)
			assert.Equal(t, adopted, strings.Contains(fmt.Sprint(writes(steps)), "delete Webhook"))
			assert.Equal(t, adopted, len(steps.RefusedByDeadWebhooks(errors.New(`failed calling webhook "validate.tea.example.com"`))) > 0)
		})
	}
}

func TestExemptions(t *testing.T) {
	runTable(t, map[string]row{
		"the namespace is being deleted": {
			given: func(c *cluster) *plan.Desired {
				c.run(operator("1.0.0").Converting("v2").WithAdmission("tea.example.com", "widgets").WithAPIService())
				c.set("Namespace", "metadata.deletionTimestamp", `"2026-01-01T00:00:00Z"`)
				maps.DeleteFunc(c.objects, func(id manifest.ID, _ string) bool { return id.Namespace == "tea" })
				return c.resume()
			},
			writes: []string{
				`exempt (!has(request.namespace) || request.namespace != "tea")`, "DeleteResources", "patch CRD widgets versions",
				"delete APIService v1.reports", "wait for Namespace tea",
			},
		},
		"the namespace's deletion waits for a pod, and has not got to the Service": {
			given: func(c *cluster) *plan.Desired {
				c.run(operator("1.0.0").Converting("v2"))
				c.set("Namespace", "metadata.deletionTimestamp", `"2026-01-01T00:00:00Z"`)
				c.set("Deployment", "status.readyReplicas", "0")
				return c.resume()
			},
			writes: []string{"DeleteResources", "patch CRD widgets versions", "wait for Namespace tea"},
		},
		"one that a crash has left is ended": {
			given: func(c *cluster) *plan.Desired {
				c.run(guarded("1.0.0")).serving["tea-service"] = true
				c.set("Webhook", "webhooks.0.matchConditions", `[{name: olmx.dev/no-pod-behind-it, expression: "false"}]`)
				c.set("Webhook", "metadata.managedFields.-1", `{manager: olmx-exemption, operation: Apply, fieldsV1: {}}`)
				return c.resume()
			},
			writes: []string{"exempt"},
		},
	})
}

func TestDataOutlivesItsBundle(t *testing.T) {
	const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: disk}}`
	finalizing := func(c *cluster) *cluster {
		ref := manifest.Ref{APIVersion: "tea.example.com/v1", Kind: "Widget", Namespace: "a", Name: "b"}
		c.resources["widgets.tea.example.com"] = plan.Resources{Exist: true, Finalizing: []plan.Finalizing{{Ref: ref, Finalizers: []string{"x"}}}}
		return c
	}
	firstWrite := func(want string) func(*testing.T, *plan.Plan) {
		return func(t *testing.T, steps *plan.Plan) { assert.Equal(t, want, writes(steps)[0]) }
	}
	warns := func(phrase string) func(*testing.T, *plan.Plan) {
		return func(t *testing.T, steps *plan.Plan) {
			steps.Revision.State = release.Deployed
			assert.Contains(t, strings.Join(steps.Warnings(steps.Revision), "\n"), phrase)
		}
	}
	for name, tc := range map[string]struct {
		given func(*cluster) *plan.Desired
		check func(*testing.T, *plan.Plan)
	}{
		"a ConfigMap with someone's key": {func(c *cluster) *plan.Desired {
			c.run(operator("1.0.0").With(configMap)).write("ConfigMap", "data.mine", "x")
			return c.desire(operator("2.0.0"))
		}, warns("ConfigMap tea/settings has left the bundle, and stays because others have written keys")},
		"a claim": {func(c *cluster) *plan.Desired {
			c.run(operator("1.0.0")).put(strings.Replace(claim, "disk", "disk, namespace: tea, labels: "+ownLabels, 1))
			c.history.Inventory = append(c.history.Inventory, manifest.Ref{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: "tea", Name: "disk"})
			return c.desire(operator("2.0.0"))
		}, warns("PersistentVolumeClaim tea/disk has left the bundle")},
		"KeepData waits for finalizers": {func(c *cluster) *plan.Desired { return finalizing(c.run(operator("1.0.0"))).remove("") }, firstWrite("wait for Widget b")},
		"and says so when nobody runs them": {func(c *cluster) *plan.Desired {
			finalizing(c.run(operator("1.0.0"))).set("Deployment", "status", "{}")
			return c.remove("")
		}, func(t *testing.T, steps *plan.Plan) {
			assert.ErrorContains(t, steps.Phases[0].Tasks[0][0].(plan.Fail).Err, "kubectl patch widgets.v1.tea.example.com -n a b --type merge")
		}},
		"a rollout names the finalizer that holds its CRD": {func(c *cluster) *plan.Desired {
			finalizing(c.run(operator("1.0.0"))).set("CRD", "metadata.deletionTimestamp", `"2026-01-01T00:00:00Z"`)
			return c.desire(operator("2.0.0"))
		}, firstWrite("wait for Widget b")},
		"a failed list stops a removal": {func(c *cluster) *plan.Desired {
			c.run(operator("1.0.0")).resources["widgets.tea.example.com"] = plan.Resources{Exist: true, Err: errors.New("timeout")}
			return c.remove("")
		}, firstWrite("fail")},
		"Delete drops a conversion that is not reached": {func(c *cluster) *plan.Desired {
			c.run(operator("1.0.0").Converting("v2")).resources["widgets.tea.example.com"] = plan.Resources{Exist: true, Err: errDeadConversion}
			return c.remove(v1.DeletionPolicyDelete)
		}, firstWrite("patch CRD widgets conversion")},
		"but not one that answers with a failure": {func(c *cluster) *plan.Desired {
			c.run(operator("1.0.0").Converting("v2")).resources["widgets.tea.example.com"] = plan.Resources{Exist: true, Err: errors.New("conversion webhook for Widget failed: no")}
			return c.remove(v1.DeletionPolicyDelete)
		}, firstWrite("DeleteResources")},
		"orphan propagation overrules Delete": {func(c *cluster) *plan.Desired {
			c.run(operator("1.0.0")).ext.Spec.DeletionPolicy = v1.DeletionPolicyDelete
			return c.remove(v1.DeletionPolicyOrphan)
		}, firstWrite("patch CRD widgets annotations,labels")},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			steps, err := c.make(tc.given(c))
			require.NoError(t, err)
			tc.check(t, steps)
		})
	}
}

const ownLabels = `{olm.operatorframework.io/owner-kind: ClusterExtension, olm.operatorframework.io/owner-name: tea}`

func TestOnlyListedKindsAreReplaced(t *testing.T) {
	for kind, replaced := range map[manifest.Ref]bool{
		{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "RoleBinding"}: true,
		{APIVersion: "v1", Kind: "Service"}:                               true,
		{APIVersion: "v1", Kind: "PersistentVolumeClaim"}:                 false,
		{APIVersion: "example.com/v1", Kind: "Service"}:                   false,
		manifest.CRDRef("a"):                                              false,
	} {
		assert.Equal(t, replaced, plan.CheckReplaceable(&live.Object{Ref: kind}, errors.New("immutable")) == nil, kind.Kind)
	}
}

func TestTheMarkerListsWhatIsNotPrunedYet(t *testing.T) {
	c := newCluster(t).run(plain("1.0.0").With(`{apiVersion: v1, kind: ConfigMap, metadata: {name: leaving}}`))
	steps, err := c.make(c.desire(plain("2.0.0")))
	require.NoError(t, err)
	var listed []string
	for _, phase := range steps.Phases {
		if phase.Name == "marker" || phase.Name == "prune" {
			listed = append(listed, fmt.Sprint(phase.Name, " ", strings.Contains(fmt.Sprintf("%v %#[1]v", phase.Tasks), "leaving")))
		}
	}
	assert.Equal(t, []string{"marker true", "prune true", "marker false"}, listed)
}

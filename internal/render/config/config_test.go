package config

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"olmx.dev/olmx/catalogs"
	"olmx.dev/olmx/internal/content/bundle"
)

func toJSON(t *testing.T, text string) []byte {
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	return data
}

func TestCheck(t *testing.T) {
	for _, valid := range []string{"", "null", "{}", `{"deploymentConfig": {"env": null, "selector": null}, "workloads": {"any": null}}`} {
		assert.NoError(t, Check([]byte(valid)), valid)
	}
	for _, invalid := range []string{"[]", "{", `"text"`, `{"a": 1e999}`} {
		assert.ErrorIs(t, Check([]byte(invalid)), ErrInvalid, invalid)
	}
}

// An editor uses the printed schema whole, and must agree with olmx, in every combination of install modes.
func TestPrintedSchemaAgreesWithParse(t *testing.T) {
	b, err := bundle.Load(catalogs.Bundle("hello-operator", "1.0.0"))
	require.NoError(t, err)
	for modes := 1; modes < 1<<len(b.CSV.Spec.InstallModes); modes++ {
		for i, mode := range b.CSV.Spec.InstallModes {
			b.CSV.Spec.InstallModes[i] = v1alpha1.InstallMode{Type: mode.Type, Supported: modes&(1<<i) != 0}
		}
		printed, err := compile(Schema(b, "ops"))
		require.NoError(t, err)
		for _, text := range []string{
			"{}", "watchNamespace: ops", "watchNamespace: a", "watchNamespaces: [ops]", "watchNamespaces: [a]", "watchNamespaces: [a, b]",
			"watchNamespaces: []", "{watchNamespace: a, watchNamespaces: [a]}", "deploymentConfig: {env: null, resources: {limits: {cpu: 0.5}}}",
			"deploymentConfig: {selector: {}}", "workloads: {other: {}}", "workloads: {hello-operator: {containers: {manager: {}}}}",
			"workloads: {hello-operator: {containers: {other: {}}}}", "patches: [{target: {kind: Secret, labelSelector: a=b}, merge: {data: null}}]",
		} {
			var value any
			require.NoError(t, json.Unmarshal(toJSON(t, text), &value))
			_, report := Parse(toJSON(t, text), b, "ops")
			assert.Equal(t, report.Err() == nil, printed.Validate(value) == nil, fmt.Sprint(text, b.CSV.Spec.InstallModes))
		}
	}
}

func TestCombine(t *testing.T) {
	combined, err := Combine(toJSON(t, `
watchNamespace: a
aggregateRoles: true
deploymentConfig: {annotations: {a: early, b: early}, nodeSelector: {a: b}, affinity: {}}
patches: [{target: {kind: A}, merge: {x: null}}]
workloads: {w: {replicas: 2, containers: {c: {env: [{name: A}]}}}, v: {replicas: 1}}
`), nil, toJSON(t, `
watchNamespaces: [b, c]
aggregateRoles: null
deploymentConfig: {annotations: {a: late}, nodeSelector: {}, resources: {}}
patches: [{target: {kind: B}, delete: true}]
workloads: {w: {workloadKind: Deployment, containers: {c: {env: [{name: B}]}}}}
`))
	require.NoError(t, err)
	assert.JSONEq(t, string(toJSON(t, `
watchNamespaces: [b, c]
aggregateRoles: true
deploymentConfig: {annotations: {a: late, b: early}, nodeSelector: {}, resources: {}, affinity: {}}
patches: [{target: {kind: A}, merge: {x: null}}, {target: {kind: B}, delete: true}]
workloads: {w: {replicas: 2, workloadKind: Deployment, containers: {c: {env: [{name: A}, {name: B}]}}}, v: {replicas: 1}}
`)), string(combined))
}

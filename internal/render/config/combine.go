package config

import (
	"encoding/json"
	"maps"

	kjson "k8s.io/apimachinery/pkg/util/json"

	"olmx.dev/olmx/internal/format/shape"
)

// tree is a decoded JSON object. Combining works on these, so that keys which no layer sets stay absent.
type tree = map[string]any

// Combine returns the one inline config that stands for valid ones, given weakest first, or nil if they set nothing.
//
// deploymentConfigs combine by Layer, patches and overrides append, and workloads and their containers combine by
// name. For any other key the later config wins.
func Combine(layers ...[]byte) ([]byte, error) {
	var c combiner
	all := tree{}
	for _, inline := range layers {
		report := NewReport()
		over, ok := decode(inline, report)
		if !ok {
			return nil, report.Err()
		}
		dropNulls(over, "", report)
		// These two keys are one setting.
		if over["watchNamespace"] != nil || over["watchNamespaces"] != nil {
			delete(all, "watchNamespace")
			delete(all, "watchNamespaces")
		}
		all = c.settings(all, over)
	}
	if c.err != nil || len(all) == 0 {
		return nil, c.err
	}
	return json.Marshal(all)
}

type combiner struct{ err error }

// settings combines two whole configs, or two of a workload.
func (c *combiner) settings(base, over tree) tree {
	return combineKeys(base, over, func(key string, base, over any) any {
		switch key {
		case "deploymentConfig":
			return c.layer(base, over)
		case "patches", "objectOverrides":
			earlier, _ := base.([]any)
			later, _ := over.([]any)
			return append(earlier, later...)
		case "workloads":
			return combineKeys(base, over, func(_ string, base, over any) any { return c.settings(asTree(base), asTree(over)) })
		case "containers":
			return combineKeys(base, over, func(_ string, base, over any) any { return c.layer(base, over) })
		}
		return over
	})
}

// combineKeys returns the keys of two objects. It calls both for those that they share.
func combineKeys(base, over any, both func(key string, base, over any) any) tree {
	all := tree{}
	maps.Copy(all, asTree(base))
	for key, value := range asTree(over) {
		if earlier, ok := all[key]; ok {
			value = both(key, earlier, value)
		}
		all[key] = value
	}
	return all
}

func asTree(value any) tree {
	object, _ := value.(tree)
	return object
}

func (c *combiner) layer(base, over any) tree {
	var typed [2]DeploymentConfig
	for i, value := range []any{base, over} {
		c.convert(&typed[i])(json.Marshal(value))
	}
	layered := Layer(&typed[0], &typed[1])
	result := tree{}
	c.convert(&result)(shape.Marshal(layered))
	// omitempty drops an empty map, which erases.
	if layered.NodeSelector != nil && len(layered.NodeSelector) == 0 {
		result["nodeSelector"] = tree{}
	}
	return result
}

// convert returns a function that decodes an encoder's result into target, and keeps the first error.
func (c *combiner) convert(target any) func([]byte, error) {
	return func(data []byte, err error) {
		if err == nil {
			err = kjson.Unmarshal(data, target)
		}
		if c.err == nil {
			c.err = err
		}
	}
}

package config

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	kjson "k8s.io/apimachinery/pkg/util/json"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/schema"
)

// Check runs every check that needs no bundle. The config is JSON, and may be empty.
func Check(inline []byte) error {
	_, report := Parse(inline, nil, "")
	return report.Err()
}

// Parse decodes a config, and checks it against the bundle to be installed into namespace, or if b is nil, by itself.
// Where the report has problems, the Config holds what was valid, so that the caller can look for more.
func Parse(inline []byte, b *bundle.Bundle, namespace string) (*Config, *Report) {
	config, report := &Config{}, NewReport()
	tree, ok := decode(inline, report)
	if !ok {
		return config, report
	}
	if len(tree) > 0 {
		root := schema.Config()
		if b != nil {
			root = narrowWorkloads(root, b)
		}
		dropNulls(tree, "", report)
		Validate(root, root, tree, report)
		data, err := json.Marshal(tree)
		if err == nil {
			err = kjson.Unmarshal(data, config)
		}
		if err != nil {
			report.Problemf("", "the config cannot be read: %v", err)
			return &Config{}, report
		}
	}
	config.check(report)
	if b != nil {
		config.checkWatch(b, namespace, report)
	}
	return config, report
}

func decode(inline []byte, report *Report) (map[string]any, bool) {
	var value any
	if len(inline) > MaxBytes {
		report.Problemf("", "the config is larger than the limit of %s", yamlfile.Size(MaxBytes))
		return nil, false
	}
	if len(bytes.TrimSpace(inline)) > 0 {
		if err := kjson.Unmarshal(inline, &value); err != nil {
			report.Problemf("", "the config is not valid JSON: %v", err)
			return nil, false
		}
	}
	tree, ok := value.(map[string]any)
	switch {
	case !ok && value != nil:
		report.Problemf("", "the config must be a mapping, with keys such as deploymentConfig")
	case depth(value) > yamlfile.MaxDepth:
		report.Problemf("", "the config is nested deeper than the limit of %d levels", yamlfile.MaxDepth)
	default:
		return tree, true
	}
	return nil, false
}

func depth(value any) int {
	var parts []any
	switch value := value.(type) {
	case map[string]any:
		parts = slices.Collect(maps.Values(value))
	case []any:
		parts = value
	default:
		return 0
	}
	deepest := 0
	for _, part := range parts {
		deepest = max(deepest, depth(part))
	}
	return deepest + 1
}

// dropNulls makes null mean absent, except in the bodies of patches and overrides, where it deletes.
func dropNulls(value any, path string, report *Report) {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if at := yamlfile.Index(path, i); item == nil {
				report.Problemf(at, "is empty; remove this item from the list")
				report.leaveGap(at)
			} else if path != "objectOverrides" {
				dropNulls(item, at, report)
			}
		}
	case map[string]any:
		steps := yamlfile.Split(path)
		for key, inner := range value {
			switch at := yamlfile.Key(path, key); {
			case len(steps) == 4 && steps[0] == "patches" && key == "value":
			case inner == nil:
				if len(steps) > 0 && slices.Contains([]string{"nodeSelector", "annotations", "matchLabels"}, steps[len(steps)-1]) {
					report.Warnf(at, `has no value, so it is left out; for an empty value write ""`)
				}
				delete(value, key)
			case len(steps) == 2 && steps[0] == "patches" && key == "merge":
			default:
				dropNulls(inner, at, report)
			}
		}
	}
}

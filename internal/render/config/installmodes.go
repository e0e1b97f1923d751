package config

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/schema"
)

// Watched returns the namespaces that the operator serves, sorted, or none for all.
func (c *Config) Watched() []string {
	if c.WatchNamespace != nil {
		return []string{*c.WatchNamespace}
	}
	return slices.Compact(slices.Sorted(slices.Values(c.WatchNamespaces)))
}

func (c *Config) checkWatch(b *bundle.Bundle, namespace string, report *Report) {
	if report.isOmitted("watchNamespace") || report.isOmitted("watchNamespaces") || report.HasWithin("watchNamespaces") {
		return
	}
	modes, watched := modesOf(b), c.Watched()
	key := "watchNamespace"
	if c.WatchNamespaces != nil {
		key = "watchNamespaces"
	}
	refuse := func(why string) { report.Problemf(key, "%s; %s", why, modes.advice(namespace)) }
	switch {
	case len(watched) == 0 && !modes.all:
		refuse("is required, since this operator cannot watch all namespaces")
	case len(watched) == 0:
	case modes.all && b.ConvertsCRDs():
		refuse("this operator has a conversion webhook, and so must watch all namespaces")
	case len(watched) > 1 && !modes.multi:
		refuse("this operator cannot watch several namespaces")
	case len(watched) == 1 && watched[0] == namespace && !modes.own:
		refuse(`this operator cannot watch just its own namespace, "` + namespace + `"`)
	case len(watched) == 1 && watched[0] != namespace && !modes.single:
		refuse(`this operator cannot watch just "` + watched[0] + `", which is not its own namespace`)
	case b.ConvertsCRDs():
		report.Warnf(key, "the operator's conversion webhook serves all namespaces, although it cannot watch them all")
	}
}

func (m modes) advice(namespace string) string {
	var ways []string
	if m.all {
		ways = append(ways, "leave the key out to watch all namespaces")
	}
	if m.own {
		ways = append(ways, `write "watchNamespace: `+namespace+`"`)
	}
	if m.single {
		ways = append(ways, `write "watchNamespace: NAME" with a namespace other than `+namespace)
	}
	if m.multi {
		ways = append(ways, `write "watchNamespaces: [ONE, OTHER]"`)
	}
	return strings.Join(ways, ", or ")
}

// Schema returns the JSON Schema of the config of one bundle. The install namespace may be "" if it is not known.
// All that it refers to is among its definitions.
func Schema(b *bundle.Bundle, namespace string) (json.RawMessage, error) {
	root := narrowSchema(b, namespace)
	if b.Settings == nil {
		return json.Marshal(root)
	}
	root.Properties["settings"] = &schema.Node{Ref: schema.RefPrefix + settingsDefinition}
	return withSettings(root, b.Settings)
}

func narrowSchema(b *bundle.Bundle, namespace string) *schema.Node {
	root := narrowWorkloads(schema.Config(), b)
	root.Title = "olmx inline config for " + b.Name
	modes := modesOf(b)
	root.Properties["settings"] = &schema.Node{Description: "This bundle offers none.", Type: schema.Types{"object", "null"}, AdditionalProperties: &schema.Additional{}}

	one, several := *root.Properties["watchNamespace"], *root.Properties["watchNamespaces"]
	switch {
	case namespace == "" || modes.own == modes.single:
	case modes.own:
		one.Enum = []any{namespace, nil}
	default:
		one.Not = &schema.Node{Enum: []any{namespace}}
	}
	root.Properties["watchNamespace"], root.Properties["watchNamespaces"] = &one, &several
	if several.MinItems = 1; !modes.multi {
		several.Items, several.MaxItems = &one, 1
	} else if modes.own != modes.single {
		several.AnyOf = []*schema.Node{{MinItems: 2}, {Items: &one}}
	}
	if !modes.own && !modes.single {
		delete(root.Properties, "watchNamespace")
		if several.MinItems = 2; !modes.multi {
			delete(root.Properties, "watchNamespaces")
		}
	}

	set := func(key, kind string) *schema.Node {
		return &schema.Node{Required: []string{key}, Properties: map[string]*schema.Node{key: {Type: schema.Types{kind}}}}
	}
	both := set("watchNamespace", "string")
	both.Required = append(both.Required, "watchNamespaces")
	both.Properties["watchNamespaces"] = &schema.Node{Type: schema.Types{"array"}}
	if root.Not = both; !modes.all {
		root.AnyOf = []*schema.Node{set("watchNamespace", "string"), set("watchNamespaces", "array")}
	}
	return root
}

// narrowWorkloads returns a copy of root that takes only globs, and the names of the bundle's Deployments and containers.
func narrowWorkloads(root *schema.Node, b *bundle.Bundle) *schema.Node {
	general := root.Definitions[schema.Workload]
	workloads := closed(root.Properties["workloads"])
	for _, d := range b.Deployments() {
		containers := closed(general.Properties["containers"])
		for _, name := range containerNames(d) {
			containers.Properties[name] = general.Properties["containers"].AdditionalProperties.Values
		}
		workloads.Properties[d.Name] = withProperty(general, "containers", containers)
	}
	return withProperty(root, "workloads", workloads)
}

// closed returns the schema of a map with no key allowed yet but globs.
func closed(node *schema.Node) *schema.Node {
	return &schema.Node{
		Description: node.Description, Type: node.Type, Properties: map[string]*schema.Node{}, AdditionalProperties: &schema.Additional{},
		PatternProperties: map[string]*schema.Node{"[" + regexp.QuoteMeta(globSigns) + "]": node.AdditionalProperties.Values},
	}
}

func withProperty(node *schema.Node, key string, property *schema.Node) *schema.Node {
	with := *node
	with.Properties = maps.Clone(node.Properties)
	with.Properties[key] = property
	return &with
}

// modes are the install modes that a bundle can be given.
type modes struct{ all, own, single, multi bool }

func modesOf(b *bundle.Bundle) modes {
	all := b.Supports(v1alpha1.InstallModeTypeAllNamespaces)
	if all && b.ConvertsCRDs() {
		return modes{all: true}
	}
	return modes{
		all:    all,
		own:    b.Supports(v1alpha1.InstallModeTypeOwnNamespace),
		single: b.Supports(v1alpha1.InstallModeTypeSingleNamespace),
		multi:  b.Supports(v1alpha1.InstallModeTypeMultiNamespace),
	}
}

package config

import (
	"slices"
	"strings"

	"olmx.dev/olmx/internal/content/bundle"
)

// Watched returns the namespaces that the operator serves, sorted, or none for all.
func (c *Config) Watched() []string {
	if c.WatchNamespace != nil {
		return []string{*c.WatchNamespace}
	}
	return slices.Compact(slices.Sorted(slices.Values(c.WatchNamespaces)))
}

func (c *Config) checkWatch(b *bundle.Bundle, namespace string, report *Report) {
	if report.inGap("watchNamespace") || report.inGap("watchNamespaces") || report.HasWithin("watchNamespaces") {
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

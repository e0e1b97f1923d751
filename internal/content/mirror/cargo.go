// Package mirror finds the images that extensions need, and copies them to a registry or a directory, with a catalog of
// just those bundles.
package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"olmx.dev/olmx/internal/content/catalog"
)

const cargoFormat = 1

// Cargo is what one or more runs carry. It is a stored format.
type Cargo struct {
	Format int `json:"format"`
	// Images has the digest of each image, by its original name. Before the copy, some are still empty.
	Images  map[string]string `json:"images"`
	Bundles []Bundle          `json:"bundles"`
	// Catalogs are the signed catalogs that vouch for the bundles. They travel in a directory, but into no registry.
	Catalogs []string `json:"catalogs,omitempty"`
	// Outline has all the channels and edges of the bundles' packages.
	Outline catalog.Excerpt `json:"outline"`

	// origins are the registries that a published cargo came from. It has no Images to tell them by.
	origins []string
}

// Bundle is one bundle of a Cargo. One that no catalog names has only its Image.
type Bundle struct {
	Package string          `json:"package,omitempty"`
	Name    string          `json:"name,omitempty"`
	Version string          `json:"version,omitempty"`
	Image   string          `json:"image"`
	Entry   json.RawMessage `json:"entry,omitempty"`
}

// NewCargo returns an empty one.
func NewCargo() *Cargo {
	return &Cargo{Format: cargoFormat, Images: map[string]string{}, Outline: catalog.Excerpt{}}
}

func (b Bundle) id() string {
	if b.Entry == nil {
		return b.Image
	}
	return b.Package + "/" + b.Name
}

// Add reports whether the bundle is new to c.
func (c *Cargo) Add(b Bundle) bool {
	known := slices.ContainsFunc(c.Bundles, func(own Bundle) bool { return own.id() == b.id() })
	if !known {
		c.Bundles = append(c.Bundles, b)
	}
	return !known
}

// Keep adds what an earlier cargo has and c lacks, and returns those bundles.
func (c *Cargo) Keep(earlier *Cargo) (kept []Bundle) {
	for _, b := range earlier.Bundles {
		if c.Add(b) {
			kept = append(kept, b)
		}
	}
	for ref, digest := range earlier.Images {
		c.Images[ref] = cmp.Or(c.Images[ref], digest)
	}
	c.Catalogs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Catalogs, earlier.Catalogs))))
	c.Outline.Add(earlier.Outline)
	return kept
}

// Releases returns the cataloged bundles, by package.
func (c *Cargo) Releases() map[string][]catalog.Installed {
	releases := map[string][]catalog.Installed{}
	for _, b := range c.Bundles {
		if b.Entry != nil {
			releases[b.Package] = append(releases[b.Package], catalog.Installed{Name: b.Name, Version: b.Version})
		}
	}
	return releases
}

// CheckPaths refuses a cargo after which a cluster that runs an earlier bundle could not reach the new ones. That is
// one which was packed without knowledge of the earlier.
func (c *Cargo) CheckPaths(ctx context.Context, earlier *Cargo) error {
	if len(c.Outline) == 0 {
		return nil
	}
	index, err := c.Outline.Index(ctx)
	if err != nil {
		return err
	}
	var lines []string
	own, before := c.Releases(), earlier.Releases()
	for _, p := range index.Packages() {
		var missing, flags []string
		for _, b := range p.Links(slices.Concat(own[p.Name], before[p.Name])) {
			missing = append(missing, b.Version)
		}
		for _, b := range before[p.Name] {
			flags = append(flags, "--from "+p.Name+"="+b.Version)
		}
		if len(missing) > 0 && len(flags) > 0 {
			lines = append(lines, fmt.Sprintf("%s needs %s on the way from what the registry has; fill the directory again with %s",
				p.Name, strings.Join(missing, ", "), strings.Join(flags, " ")))
		}
	}
	if len(lines) > 0 {
		return fmt.Errorf("clusters that have installed from this mirror could not upgrade:\n%s", strings.Join(lines, "\n"))
	}
	return nil
}

// Package mirror finds the images that extensions need, and copies them to a registry or a directory, with a catalog of
// just those bundles.
package mirror

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/content/reference"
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

// CatalogTag is where the newest catalog is.
func (r *Registry) CatalogTag() string { return r.Prefix + "/catalog:latest" }

// Published returns the bundles of the registry's catalog, under their names there, and that catalog by digest. Both
// are empty before the first run.
func (r *Registry) Published(ctx context.Context) (_ *Cargo, pinned string, _ error) {
	cargo := NewCargo()
	_, m, err := r.Client.Open(ctx, r.CatalogTag())
	if errors.Is(err, image.ErrNotFound) {
		return cargo, "", nil
	} else if err != nil {
		return nil, "", err
	}
	content, err := r.Client.PullCatalog(ctx, reference.RepositoryOf(r.CatalogTag())+"@"+m.Digest.String())
	if err != nil {
		return nil, "", err
	}
	defer content.Close()
	var lines bytes.Buffer
	index, err := catalog.Load(ctx, content.FS, &lines)
	if err != nil {
		return nil, "", err
	}
	if cargo.Outline, err = catalog.ReadExcerpt(&lines, func(string) bool { return true }); err != nil {
		return nil, "", err
	}
	for _, p := range index.Packages() {
		if p.Fault != "" {
			return nil, "", fmt.Errorf("the package %s is broken there: %s", p.Name, p.Fault)
		}
		for _, b := range p.Bundles {
			cargo.Bundles = append(cargo.Bundles, Bundle{p.Name, b.Name, b.Version, b.Image, cargo.Outline[p.Name].Bundles[b.Name]})
		}
	}
	return cargo, content.Ref, nil
}

// Publish pushes the catalog of a cargo whose images are there, together with the bundles that were published before.
// It returns the catalog by digest, or "" if no bundle is from a catalog, and the bundles that only stayed.
func (r *Registry) Publish(ctx context.Context, cargo, published *Cargo) (pinned string, kept []Bundle, err error) {
	all := NewCargo()
	all.Outline.Add(cargo.Outline)
	for _, b := range cargo.Bundles {
		if b.Entry == nil {
			continue
		}
		if b.Entry, err = r.relocate(b, cargo.Images); err != nil {
			return "", nil, fmt.Errorf("bundle %s: %w", b.Name, err)
		}
		all.Bundles = append(all.Bundles, b)
	}
	if kept = all.Keep(published); len(all.Bundles) == 0 {
		return "", nil, nil
	}
	entries := map[string]map[string]json.RawMessage{}
	for _, b := range all.Bundles {
		if entries[b.Package] == nil {
			entries[b.Package] = map[string]json.RawMessage{}
		}
		entries[b.Package][b.Name] = b.Entry
	}
	files := fstest.MapFS{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		data, err := all.Outline.Prune(ctx, name, entries[name])
		if err != nil {
			return "", nil, fmt.Errorf("package %s: %w", name, err)
		}
		files[name+"/catalog.json"] = &fstest.MapFile{Data: data}
	}
	if _, err := catalog.Load(ctx, files, io.Discard); err != nil {
		return "", nil, err
	}
	pinned, err = r.Client.PushCatalog(ctx, files, r.CatalogTag())
	return pinned, kept, err
}

// relocate makes a bundle's entry name the copies, and the bundle by digest, so that a signature of the catalog vouches for it.
func (r *Registry) relocate(b Bundle, digests map[string]string) (json.RawMessage, error) {
	own, ok := reference.Parse(b.Image)
	if own.Tag, own.Digest = "", digests[b.Image]; !ok || own.Digest == "" {
		return nil, fmt.Errorf("%s is not among the images that were copied", b.Image)
	}
	entry, err := sjson.SetBytes(b.Entry, "image", r.copyOf(own).String())
	for i, related := range gjson.GetBytes(entry, "relatedImages").Array() {
		text := related.Get("image").Str
		if ref, ok := reference.Parse(text); ok && err == nil {
			if text == b.Image {
				ref = own
			}
			entry, err = sjson.SetBytes(entry, fmt.Sprintf("relatedImages.%d.image", i), r.copyOf(ref).String())
		}
	}
	return entry, err
}

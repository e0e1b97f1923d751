package ledger

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
)

// cacheBytes bounds a Cache. What has dropped out costs a single read.
const cacheBytes = 4 << 20

// Cache holds the heads and the bundles that were used last, decoded. Each answers only for one resourceVersion of its
// Secret, so ledgers may share a Cache: what admission has read, the reconcile that follows need not.
type Cache struct {
	mu    sync.Mutex
	lru   *simplelru.LRU[cacheKey, cached]
	bytes int
}

// cacheKey lets an extension have one head and one bundle.
type cacheKey struct {
	extension string
	isBundle  bool
}

type cached struct {
	from   entry
	bytes  int
	head   *release.Revision
	bundle *bundle.Bundle
}

// NewCache returns an empty Cache.
func NewCache() *Cache {
	c := &Cache{}
	// NewLRU fails only for a size below one.
	c.lru, _ = simplelru.NewLRU(math.MaxInt, func(_ cacheKey, evicted cached) { c.bytes -= evicted.bytes })
	return c
}

func (c *Cache) get(extension string, from entry) (cached, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	item, _ := c.lru.Get(cacheKey{extension, from.blob != ""})
	return item, item.from == from
}

func (c *Cache) putHead(from entry, head *release.Revision) {
	c.put(cacheKey{head.Extension, false}, cached{from: from, bytes: sizeOfRevision(head), head: head})
}

func (c *Cache) putBundle(extension string, from entry, b *bundle.Bundle, bytes int) {
	c.put(cacheKey{extension, true}, cached{from: from, bytes: bytes, bundle: b})
}

func (c *Cache) put(key cacheKey, item cached) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lru.Remove(key)
	c.lru.Add(key, item)
	for c.bytes += item.bytes; c.bytes > cacheBytes && c.lru.Len() > 1; {
		c.lru.RemoveOldest()
	}
}

func (c *Cache) drop(extension string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lru.Remove(cacheKey{extension, false})
	c.lru.Remove(cacheKey{extension, true})
}

// perObject is a guess at the bytes of an object's metadata.
const perObject = 512

func sizeOfRevision(r *release.Revision) int { return perObject + len(r.Config) + sizeOf(r.Objects) }

func sizeOf(objects []manifest.Object) (size int) {
	for _, obj := range objects {
		size += len(obj.Body) + perObject
	}
	return size
}

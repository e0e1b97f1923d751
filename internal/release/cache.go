package release

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// cacheBytes bounds the heads kept in memory. One that has dropped out costs a single read.
const cacheBytes = 4 << 20

// heads caches the newest revision of the extensions that were reconciled last.
type heads struct {
	mu    sync.Mutex
	lru   *simplelru.LRU[string, *Revision]
	bytes int
}

func newHeads() *heads {
	h := &heads{}
	// NewLRU fails only for a size below one.
	h.lru, _ = simplelru.NewLRU(math.MaxInt, func(_ string, rev *Revision) { h.bytes -= rev.size() })
	return h
}

func (h *heads) get(extension string) (*Revision, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lru.Get(extension)
}

func (h *heads) put(rev *Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lru.Remove(rev.Extension)
	h.lru.Add(rev.Extension, rev)
	for h.bytes += rev.size(); h.bytes > cacheBytes && h.lru.Len() > 1; {
		h.lru.RemoveOldest()
	}
}

func (h *heads) drop(extension string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lru.Remove(extension)
}

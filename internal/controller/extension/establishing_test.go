package extension

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/live"
)

func TestDiscoveryIsNotAskedAboutAQueuedCRD(t *testing.T) {
	const gone = 0
	ref := manifest.CRDRef("teas.example.com")
	for name, tc := range map[string]struct {
		generations []int64 // as the watch delivers them
		idle        bool
		queued      bool
	}{
		"created":                    {generations: []int64{1}, queued: true},
		"its names are accepted":     {generations: []int64{1, 1}, queued: true},
		"established":                {generations: []int64{1, 1, 1}},
		"changed since it was found": {generations: []int64{1, 2}},
		"found after a change":       {generations: []int64{2}},
		"deleted":                    {generations: []int64{1, gone}},
		"the server has gone quiet":  {generations: []int64{1}, idle: true},
	} {
		e := &establishing{writesDue: map[string]int{}}
		var before *live.Object
		for _, generation := range tc.generations {
			after := &live.Object{Ref: ref, Generation: generation}
			if generation == gone {
				after = nil
			}
			e.changed(before, after)
			before = after
		}
		if e.lastChange = time.Now().Add(time.Hour); tc.idle {
			e.lastChange = time.Time{}
		}
		assert.Equal(t, tc.queued, e.isQueued([]plan.Wait{{Ref: ref}}), name)
	}
}

package extension

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// workers mostly wait for a place in a lane, which costs no more than a goroutine.
	workers = 256
	// laneWidth is enough to keep an API server busy, and bounds the bundles that are in memory.
	laneWidth = 8
	// hanging is when a reconcile is taken to wait for something that does not answer, such as someone's admission webhook.
	hanging = 2 * time.Second
)

// lanes keeps extensions whose requests hang from holding up the others. A reconcile gives up its place in the fast
// lane once it hangs, and if it then fails, the next ones take the slow lane until one succeeds.
type lanes struct {
	fast, slow *semaphore.Weighted
	isSlow     sync.Map // by extension
}

func newLanes() *lanes {
	return &lanes{fast: semaphore.NewWeighted(laneWidth), slow: semaphore.NewWeighted(2 * laneWidth)}
}

func (l *lanes) enter(ctx context.Context, extension string) (leave func(failed bool), _ error) {
	lane := l.fast
	if _, slow := l.isSlow.Load(extension); slow {
		lane = l.slow
	}
	if err := lane.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	release := sync.OnceFunc(func() { lane.Release(1) })
	timer := time.AfterFunc(hanging, func() {
		if lane == l.fast {
			release()
		}
	})
	return func(failed bool) {
		if hung := !timer.Stop(); !failed {
			l.forget(extension)
		} else if hung {
			l.isSlow.Store(extension, true)
		}
		release()
	}, nil
}

func (l *lanes) forget(extension string) { l.isSlow.Delete(extension) }

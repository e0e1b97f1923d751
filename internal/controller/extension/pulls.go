package extension

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/source"
)

const (
	pullsAtOnce = 8
	// slowPull is when a pull gives up its place among them, and shows in the status.
	slowPull = time.Second
	// handOver is how long a pulled bundle keeps its place while no worker takes it. Otherwise, when many extensions
	// come at once, all their bundles would wait in memory.
	handOver = 10 * time.Second
)

var errPulling = errors.New("pulling")

// pulls fetches bundles in the background, so that a slow registry holds no worker.
type pulls struct {
	ctx    context.Context // ends every pull
	fetch  func(ctx context.Context, extension, ref string) (source.Pulled, error)
	wake   func(extension string)
	places chan struct{}

	mu   sync.Mutex
	jobs map[string]*pull // by extension
}

type pull struct {
	ref        string
	generation int64 // A change of the spec resolves a tag anew.
	ctx        context.Context
	cancel     context.CancelFunc // also frees its place

	running bool
	slow    bool
	ended   time.Time
	result  source.Pulled
	err     error
}

func newPulls(ctx context.Context, fetch func(context.Context, string, string) (source.Pulled, error), wake func(string)) *pulls {
	return &pulls{ctx: ctx, fetch: fetch, wake: wake, places: make(chan struct{}, pullsAtOnce), jobs: map[string]*pull{}}
}

// get returns the bundle, or errPulling until the first attempt has ended. While it tries again, it returns the last error.
func (p *pulls) get(ext *v1.ClusterExtension, ref string) (source.Pulled, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	job := p.jobs[ext.Name]
	if job == nil || job.ref != ref || job.generation != ext.Generation {
		if job != nil {
			job.cancel()
		}
		job = &pull{ref: ref, generation: ext.Generation, err: fmt.Errorf("%w %s", errPulling, ref)}
		job.ctx, job.cancel = context.WithCancel(p.ctx)
		p.jobs[ext.Name] = job
	}
	if job.err == nil {
		job.cancel()
	} else if !job.running && time.Since(job.ended) > slowPull {
		job.running = true
		go p.run(ext.Name, job)
	}
	return job.result, job.err
}

func (p *pulls) run(extension string, job *pull) {
	select {
	case p.places <- struct{}{}:
	case <-job.ctx.Done():
		return
	}
	leave := sync.OnceFunc(func() { <-p.places })
	defer leave()
	timer := time.AfterFunc(slowPull, func() {
		leave()
		p.update(extension, func() bool {
			first := !job.slow
			job.slow = true
			return first
		})
	})
	result, err := p.fetch(job.ctx, extension, job.ref)
	timer.Stop()
	p.update(extension, func() bool {
		// The same failure again is left to the backoff.
		news := err == nil || errors.Is(job.err, errPulling)
		job.result, job.err, job.running, job.ended = result, err, false, time.Now()
		return news
	})
	if err == nil {
		select {
		case <-job.ctx.Done():
		case <-time.After(handOver):
		}
	}
}

// update changes a job, and wakes its extension if change says so.
func (p *pulls) update(extension string, change func() bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if change() {
		p.wake(extension)
	}
}

func (p *pulls) isYoung(extension string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	job := p.jobs[extension]
	return job != nil && !job.slow
}

func (p *pulls) forget(extension string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if job := p.jobs[extension]; job != nil {
		job.cancel()
		delete(p.jobs, extension)
	}
}

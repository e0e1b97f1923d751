package catalogs

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
)

const (
	firstRetry = 500 * time.Millisecond
	lastRetry  = time.Minute
	// longestPoll keeps an absurd interval from overflowing a Duration.
	longestPoll = 10 * 365 * 24 * 60
)

// tracker is what this replica knows of one catalog.
type tracker struct {
	uid types.UID
	// content is the last good one, or nil.
	content *content
	job     *job

	// checked is the generation whose source was last looked at, and err is how that went.
	checked int64
	err     error
	// confirmed is when the content was last known to be current.
	confirmed time.Time
	rejected  *rejection
	failures  int
	// due is the time of the next poll or retry. It is zero when there is none.
	due time.Time
	// recheck is set from that time until the check starts.
	recheck bool
	// restored is the digest from the status that was last tried.
	restored string
}

// job is a load under way: of the spec's image, or, with no generation, of the digest that the status names.
type job struct {
	ref        string
	generation int64
	// specRef is the spec's image when the job began.
	specRef string
	poll    time.Duration
	cancel  context.CancelFunc
}

// next returns the load to start now, or nil.
func (t *tracker) next(c *v1.ClusterCatalog, leader bool, now time.Time) *job {
	spec := c.Spec.Source.Image
	if t.job != nil {
		if t.job.specRef == spec.Ref {
			return nil
		}
		t.abandonJob()
	}
	if !t.due.IsZero() && !now.Before(t.due) {
		t.due, t.restored, t.recheck = time.Time{}, "", true
	}

	// The status comes first until this replica has looked for itself: so a restart needs no registry when the cache
	// is warm, and falls back on the last good content when the tag has gone bad.
	published := publishedRef(c)
	followsStatus := !leader || t.checked == 0 || t.content == nil
	holdsPublished := t.content != nil && t.content.ref == published
	if followsStatus && published != "" && !holdsPublished && t.restored != published {
		t.restored = published
		if !leader {
			t.checked, t.err = 0, nil // What this replica found out by itself is out of date.
		}
		return &job{ref: published, specRef: spec.Ref}
	}
	if !leader && (t.content != nil || published == "") {
		return nil
	}
	if t.checked == 0 && holdsPublished && spec.PollIntervalMinutes == nil && isSettled(c) {
		t.checked, t.recheck = c.Generation, false
	}
	if t.checked == c.Generation && !t.recheck {
		return nil
	}
	t.recheck = false
	j := &job{ref: spec.Ref, generation: c.Generation, specRef: spec.Ref}
	if spec.PollIntervalMinutes != nil {
		j.poll = time.Duration(min(*spec.PollIntervalMinutes, longestPoll)) * time.Minute
	}
	return j
}

func (t *tracker) abandonJob() {
	if t.job != nil {
		t.job.cancel()
		t.job = nil
	}
}

// finish records the outcome of the job.
func (t *tracker) finish(loaded *content, err error, now time.Time) {
	j := t.job
	t.job = nil
	restoring := j.generation == 0
	if !restoring {
		t.checked, t.err = j.generation, err
	}
	if err != nil {
		errors.As(err, &t.rejected)
		t.due = now.Add(min(firstRetry<<min(t.failures, 10), lastRetry))
		t.failures++
		return
	}
	t.content, t.confirmed = loaded, now
	if restoring && t.err != nil {
		return
	}
	t.failures, t.due = 0, time.Time{}
	if j.poll > 0 {
		t.due = now.Add(j.poll)
	}
}

func publishedRef(c *v1.ClusterCatalog) string {
	if resolved := c.Status.ResolvedSource; resolved != nil && resolved.Image != nil {
		return resolved.Image.Ref
	}
	return ""
}

func isSettled(c *v1.ClusterCatalog) bool {
	return c.Status.ObservedGeneration == c.Generation && meta.IsStatusConditionTrue(c.Status.Conditions, v1.TypeReady)
}

func (t *tracker) source(c *v1.ClusterCatalog) catalog.Source {
	source := catalog.Source{Name: c.Name, Labels: labelsOf(c), Priority: c.Spec.Priority}
	if t.content != nil {
		source.Index = t.content.index
	} else {
		source.Err = t.err
	}
	return source
}

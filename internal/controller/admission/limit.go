package admission

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"olmx.dev/olmx/internal/format/message"
)

// patience is how long a review may wait for its turn and send its body: as long as the API server waits for most.
const patience = 5 * time.Second

// limit bounds the memory of a group of webhooks, to which any pod can post. What it turns away gets an HTTP error and
// no verdict, so the API server fails open.
type limit struct {
	turns    *semaphore.Weighted
	maxBytes int64
}

func newLimit(atOnce, maxBytes int64) limit { return limit{semaphore.NewWeighted(atOnce), maxBytes} }

func (l limit) guard(webhook http.Handler) http.Handler {
	webhook = http.MaxBytesHandler(webhook, l.maxBytes)
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		deadline := time.Now().Add(patience)
		// The server lifts it once the body is read. It fails only on a connection that has closed.
		_ = http.NewResponseController(w).SetReadDeadline(deadline)
		if request.ContentLength > l.maxBytes {
			http.Error(w, "the review is larger than the limit of "+message.Size(l.maxBytes), http.StatusRequestEntityTooLarge)
			return
		}
		waiting, cancel := context.WithDeadline(request.Context(), deadline)
		defer cancel()
		if l.turns.Acquire(waiting, 1) != nil {
			http.Error(w, "too many reviews at once", http.StatusTooManyRequests)
			return
		}
		defer l.turns.Release(1)
		webhook.ServeHTTP(w, request)
	})
}

package admission

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReviewsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		guarded := newLimit(2, 10).guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
		post := func(body string) int {
			answer := httptest.NewRecorder()
			guarded.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
			return answer.Code
		}
		assert.Equal(t, http.StatusRequestEntityTooLarge, post("12345678901"))

		codes := make(chan int)
		for range 3 {
			go func() { codes <- post("1234567890") }()
		}
		assert.Equal(t, http.StatusTooManyRequests, <-codes)
		close(release)
		assert.Equal(t, []int{http.StatusOK, http.StatusOK, http.StatusOK}, []int{<-codes, <-codes, post("")})
	})
}

func TestOnlyTheBodyHasADeadline(t *testing.T) {
	server := httptest.NewServer(newLimit(2, 10).guard(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, err := io.ReadAll(request.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		select {
		case <-request.Context().Done():
			w.WriteHeader(http.StatusGatewayTimeout)
		case <-time.After(patience + time.Second): // As the teardown does.
		}
	})))
	t.Cleanup(server.Close)
	stalled, sender := io.Pipe()
	t.Cleanup(func() { _ = sender.Close() })
	for want, body := range map[int]io.Reader{http.StatusOK: strings.NewReader("{}"), http.StatusBadRequest: stalled} {
		t.Run(http.StatusText(want), func(t *testing.T) {
			t.Parallel()
			answer, err := server.Client().Post(server.URL, "application/json", body)
			require.NoError(t, err)
			defer answer.Body.Close()
			assert.Equal(t, want, answer.StatusCode)
		})
	}
}

package migration

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// meter counts what the API server answers.
type meter struct {
	next            http.RoundTripper
	requests, bytes atomic.Int64
}

func (m *meter) RoundTrip(request *http.Request) (*http.Response, error) {
	m.requests.Add(1)
	response, err := m.next.RoundTrip(request)
	if err == nil {
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(response.Body, m), response.Body}
	}
	return response, err
}

func (m *meter) Write(data []byte) (int, error) {
	m.bytes.Add(int64(len(data)))
	return len(data), nil
}

// BenchmarkApplyAll moves operators that share a namespace, without the pauses for OLMv0.
func BenchmarkApplyAll(b *testing.B) {
	for _, size := range []int{10, 100} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			require.Equal(b, 1, b.N, "run it with -benchtime 1x")
			var all []*fixture
			for i := range size {
				f := fixture{Operator: operator(fmt.Sprintf("many%d-%d", size, i)), Namespace: fmt.Sprint("many", size), Unattended: true}
				all = append(all, f.install(b))
			}
			m := newMigrator(b, all...)
			answers := &meter{next: m.next}
			m.next = answers
			b.ResetTimer()
			for _, plan := range m.check() {
				require.NoError(b, m.Apply(ctx, plan))
				require.True(b, plan.Ready, plan.Problems)
			}
			b.ReportMetric(float64(b.Elapsed().Milliseconds())/float64(size), "ms/operator")
			b.ReportMetric(float64(answers.requests.Load())/float64(size), "requests/operator")
			b.ReportMetric(float64(answers.bytes.Load()>>10)/float64(size), "KiB/operator")
		})
	}
}

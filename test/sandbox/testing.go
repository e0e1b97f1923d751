package sandbox

import "testing"

// New starts a sandbox that stops when the test ends. A failed test shows the end of the controller's log.
// A start takes seconds, so tests that can share a cluster call Start from TestMain, or are subtests of one test.
func New(t testing.TB, opts Options) *Sandbox {
	t.Helper()
	s, err := Start(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() && s.Controller != nil {
			t.Logf("the controller's log ends with:\n%s", tail(s.Controller.LogPath))
		}
		s.Stop()
	})
	return s
}

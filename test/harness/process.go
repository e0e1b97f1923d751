package harness

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// Memory returns the controller's resident memory in MB: now, and at its peak. It needs Linux.
func (c Cluster) Memory(t testing.TB) (now, peak float64) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Controller.PID()))
	require.NoError(t, err)
	read := func(field string) float64 {
		kib, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)[1]), 64)
		require.NoError(t, err)
		return kib * 1024 / 1e6
	}
	return read("VmRSS"), read("VmHWM")
}

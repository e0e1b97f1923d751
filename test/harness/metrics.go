package harness

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Metrics scrapes the controller, and returns each series by its name and labels.
func (c Cluster) Metrics(t require.TestingT) map[string]float64 {
	response, err := http.Get("http://" + c.Controller.MetricsAddress + "/metrics")
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	series := map[string]float64{}
	for line := range strings.Lines(string(body)) {
		if end := strings.LastIndexByte(line, ' '); end > 0 && line[0] != '#' {
			series[line[:end]], err = strconv.ParseFloat(strings.TrimSpace(line[end:]), 64)
			require.NoError(t, err)
		}
	}
	return series
}

// AwaitReconciled waits until the running controller process has found the extensions ready.
func (c Cluster) AwaitReconciled(t testing.TB, extensions ...string) {
	t.Helper()
	Eventually(t, func(t *assert.CollectT) {
		metrics := c.Metrics(t)
		for _, name := range extensions {
			require.InDelta(t, 1, metrics[fmt.Sprintf("olmx_extension_ready{extension=%q}", name)], 0, name)
		}
	})
}

package bench

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// profiler writes the controller's profiles into the directory that -profiles names, and without one does nothing.
type profiler struct {
	b       *testing.B
	address string
	running sync.WaitGroup
}

func newProfiler(b *testing.B) *profiler {
	if *profiles == "" {
		return &profiler{address: "0"}
	}
	require.NoError(b, os.MkdirAll(*profiles, 0o700))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	require.NoError(b, free.Close())
	return &profiler{b: b, address: free.Addr().String()}
}

func (p *profiler) flags() []string { return []string{"--pprof-bind-address=" + p.address} }

// start takes a profile of the processor from now on, and then one of the heap.
func (p *profiler) start(phase string, length time.Duration) {
	if *profiles == "" {
		return
	}
	p.running.Wait()
	p.b.Cleanup(p.running.Wait)
	prefix := filepath.Join(*profiles, path.Base(p.b.Name())+"-"+phase)
	p.running.Go(func() {
		assert.NoError(p.b, p.save(fmt.Sprintf("profile?seconds=%.0f", length.Seconds()), prefix+".cpu"))
		assert.NoError(p.b, p.save("heap", prefix+".heap"))
	})
}

func (p *profiler) save(profile, file string) error {
	response, err := http.Get("http://" + p.address + "/debug/pprof/" + profile) //nolint:noctx // It ends by itself.
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

// cpuSince returns a function that tells the seconds of processor time that a process has used since this call.
func cpuSince(b *testing.B, pid int) func() float64 {
	read := func() (seconds float64) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		require.NoError(b, err)
		for _, field := range strings.Fields(string(stat))[13:15] { // User and system time, in hundredths of a second.
			ticks, err := strconv.ParseFloat(field, 64)
			require.NoError(b, err)
			seconds += ticks / 100
		}
		return seconds
	}
	before := read()
	return func() float64 { return read() - before }
}

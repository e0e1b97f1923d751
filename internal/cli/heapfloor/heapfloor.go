// Package heapfloor, imported for its effect, puts off a process's first garbage collection until the heap is 64 MiB.
//
// Most commands end before that, and would otherwise collect several times, mostly while dependencies initialise.
// It saves a quarter of the CPU time of a small render; GOGC=100 switches it off, to compare.
// It is a package of its own so that it runs before they do: it waits for nothing but the standard library.
package heapfloor

import (
	"os"
	"runtime"
	"runtime/debug"
)

func init() {
	if os.Getenv("GOGC") != "" {
		return
	}
	// The first collection comes at 4 MiB times this percentage. It finds the marker dead, which restores the usual pace.
	usual := debug.SetGCPercent(1600)
	marker := new([64]byte)
	runtime.AddCleanup(marker, func(percent int) { debug.SetGCPercent(percent) }, usual)
}

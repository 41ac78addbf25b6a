package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// Most of a large heap is cached JSON, which the collector need not scan. So collecting often is
	// cheap, and letting the heap double, as Go does by default, would waste memory.
	leanPercent = 20
	// leastHeadroom keeps a small heap from being collected all the time.
	leastHeadroom = 12 << 20
	// leastLive is the heap that Go assumes for a smaller one.
	leastLive = 4 << 20
)

// paceCollector sets the garbage collector's headroom after each cycle, unless GOGC is set.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(collectorPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{})
}

func collectorPercent(live uint64) int {
	return max(leanPercent, int(100*leastHeadroom/max(live, leastLive)))
}

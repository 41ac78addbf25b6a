package main

import "testing"

func TestHeadroomIsFixedForSmallHeapsAndLeanForLargeOnes(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 300, 4: 300, 12: 100, 24: 50, 60: 20, 1000: 20} {
		if got := collectorPercent(liveMiB << 20); got != want {
			t.Errorf("with %d MiB live the collector's percent is %d, want %d", liveMiB, got, want)
		}
	}
}

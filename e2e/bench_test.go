package e2e

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/outrigger-dev/outrigger/e2e/internal/bench"
)

// The benchmark checks each contender's outcome itself. Times mean nothing here, so only counts are judged.
func TestBenchmarkRunsSmall(t *testing.T) {
	t.Parallel()
	const parents = 20
	tables := map[string]*bench.Table{}
	for _, table := range bench.Run(t, bench.Options{Rounds: 1, Parents: parents, Workers: 4, Window: 500 * time.Millisecond, Out: io.Discard}) {
		tables[table.Name] = table
	}
	for _, want := range []struct {
		table, row, column string
		least, most        float64
	}{
		{"life", bench.WritesAParent, bench.Floor, 9, 9},
		// On a stale cache it repeats a write.
		{"life", bench.WritesAParent, bench.Reconciler, 9, 14},
		// So few parents share few reads: at worst each has one of its namespace and one of its children.
		{"life", bench.ReadsAParent, bench.Outrigger, 1.0 / parents, 2.5},
		{"population", bench.WritesARestart, bench.Outrigger, 0, 0},
		{"population", bench.WritesARestart, bench.Reconciler, 0, 0},
	} {
		got := tables[want.table].Samples(want.row, want.column)
		if len(got) == 0 || slices.Min(got) < want.least || slices.Max(got) > want.most {
			t.Errorf("%s, %s of %s: got %v, want %v to %v", want.table, want.row, want.column, got, want.least, want.most)
		}
	}
	// A slow machine can make a deletion wait long enough to get an Event.
	life := tables["life"]
	if writes := life.Samples(bench.WritesAParent, bench.Outrigger)[0] - life.Samples(bench.EventsAParent, bench.Outrigger)[0]; writes < 8.99 || writes > 9.2 {
		t.Errorf("Outrigger makes %v writes a parent besides Events, want 9 to 9.2", writes)
	}
}

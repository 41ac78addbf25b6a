package playlist

import (
	"slices"
	"testing"

	"github.com/outrigger-dev/outrigger/server/servertest"
)

func TestStatusIsNotChangedByItsOwnWrite(t *testing.T) {
	const want = `{"operatorStates":{"outrigger":{"lastEvaluation":"3","state":"success"}}}`
	for _, parent := range []string{
		`metadata: {name: p, generation: 3, resourceVersion: "10"}`,
		`{metadata: {name: p, generation: 3, resourceVersion: "11"}, status: ` + want + `}`,
	} {
		got, err := servertest.Sync(t.Context(), Controller(nil), servertest.Request{Parent: parent})
		if err != nil || got.GetStatusJson() != want {
			t.Errorf("status = %s, error %v; want %s", got.GetStatusJson(), err, want)
		}
	}
}

func TestFinalizeReleases(t *testing.T) {
	got, err := servertest.Finalize(t.Context(), Controller([]string{LegacyFinalizer}), servertest.Request{Parent: `metadata: {name: p}`})
	if err != nil || !slices.Equal(got.GetFinalizers().GetRemove(), []string{finalizer}) {
		t.Errorf("decision = %v, error %v", got, err)
	}
}

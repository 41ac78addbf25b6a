// Package work defines the job that every contender does. It imports only the standard library,
// so that it adds nothing to a contender's binary.
package work

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

// The parents' kind, and what is stored on them.
const (
	Group      = "bench.outrigger.dev"
	Version    = "v1"
	APIVersion = Group + "/" + Version
	Kind       = "Bundle"
	Finalizer  = Group + "/children"
)

const (
	// Waves is how many waves the children are deleted in.
	Waves = 3
	// PayloadKey is a child's one entry, of payloadBytes.
	PayloadKey   = "payload"
	payloadBytes = 1024
)

// Faults that a parent's spec can ask of the handler.
const (
	Fail = "fail"
	Loop = "loop"
)

// Spec is a parent's spec.
type Spec struct {
	Children int `json:"children"`
	// Revision shows in every child's payload.
	Revision int    `json:"revision"`
	Fault    string `json:"fault,omitempty"`
}

// Status is a parent's status.
type Status struct {
	ObservedGeneration int64 `json:"observedGeneration"`
	Children           int   `json:"children"`
	Clock              int64 `json:"clock,omitempty"`
}

// Payload is what each child holds.
func Payload(revision int) string {
	head := strconv.Itoa(revision)
	return head + strings.Repeat("x", payloadBytes-len(head))
}

// ChildName names a parent's child.
func ChildName(parent string, index int) string { return parent + "." + strconv.Itoa(index) }

// SplitChildName undoes ChildName.
func SplitChildName(child string) (parent string, index int) {
	parent, suffix, _ := strings.Cut(child, ".")
	index, _ = strconv.Atoi(suffix)
	return parent, index
}

// Wave is the wave that a child is deleted in.
func Wave(child string) int {
	_, index := SplitChildName(child)
	return index % Waves
}

// TallyLine is what a Tally prints.
const TallyLine = "every expected parent was seen"

// Tally prints TallyLine once it has seen Expect different parents. Counters of passes cannot
// tell that, since one parent may have several.
type Tally struct {
	Expect int

	mu   sync.Mutex
	seen map[string]struct{}
}

// Saw counts a parent.
func (t *Tally) Saw(parent string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.Expect == 0 {
		return
	}
	if t.seen == nil {
		t.seen = map[string]struct{}{}
	}
	t.seen[strings.Clone(parent)] = struct{}{}
	if len(t.seen) == t.Expect {
		t.Expect, t.seen = 0, nil
		fmt.Fprintln(os.Stderr, TallyLine)
	}
}

package stories

import (
	"fmt"
	"strings"
	"time"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// Stage is a story's namespace and its narrator.
type Stage struct {
	*harness.Env
	narrate func(line string)
	// shim is nil where a story is played with no listener, and perhaps with no steady shim.
	shim  *harness.Shim
	acted time.Time
}

// Perform plays the story against handlers and a shim that already run. The narration goes to
// the test's log.
func (s Story) Perform(e *harness.Env) {
	e.T.Helper()
	s.Narrate(e, nil, func(line string) { e.T.Logf("%s", line) })
}

// Narrate is Perform with another listener, who is also shown what this shim explains.
func (s Story) Narrate(e *harness.Env, shim *harness.Shim, narrate func(line string)) {
	e.T.Helper()
	s.Play(&Stage{Env: e, narrate: narrate, shim: shim, acted: time.Now()})
}

// Say tells what the user does next, and starts the clock for Expect.
func (s *Stage) Say(format string, args ...any) {
	s.narrate("> " + fmt.Sprintf(format, args...))
	s.acted = time.Now()
}

// Expect waits for an outcome, and tells it with the time since the last Say.
func (s *Stage) Expect(outcome string, happened func() bool) {
	s.T.Helper()
	s.Eventually("this outcome: "+outcome, happened)
	s.Saw("%s", outcome)
}

// Saw tells an outcome that the story has just awaited by other means.
func (s *Stage) Saw(format string, args ...any) {
	s.narrate(fmt.Sprintf("  ok  %s (after %s)", fmt.Sprintf(format, args...), time.Since(s.acted).Round(time.Millisecond)))
}

// Check tells a fact that must hold right now.
func (s *Stage) Check(fact string, holds bool) {
	s.T.Helper()
	if !holds {
		s.T.Fatalf("not true: %s", fact)
	}
	s.narrate("  ok  " + fact)
}

// Note adds a remark, such as the text of an Event.
func (s *Stage) Note(format string, args ...any) { s.narrate("      " + fmt.Sprintf(format, args...)) }

// Explain shows what `outrigger explain` says about a parent, which must name the blocker.
func (s *Stage) Explain(parent, blocker string) {
	s.T.Helper()
	if s.shim == nil {
		return
	}
	s.Say("Ask why: outrigger explain %s", parent)
	result := harness.Exec(s.T, harness.Command{
		Path: harness.Program(s.T, "outrigger"), Args: []string{"explain", parent, "-n", s.Namespace, "--inspect-address", s.shim.InspectAddress()},
	})
	for line := range strings.Lines(result.Stdout + result.Stderr) {
		s.Note("%s", strings.TrimSuffix(line, "\n"))
	}
	s.Check("it marks "+blocker, strings.Contains(result.Stdout, blocker+"  ◀ BLOCKED"))
}

// Has reports whether a program is installed, and otherwise tells which part is left out. Where
// skips are forbidden, a missing program fails the story.
func (s *Stage) Has(program, part string) bool {
	s.T.Helper()
	if harness.Find(program) != "" {
		return true
	}
	if harness.SkipsForbidden() {
		harness.Skip(s.T, program)
	}
	s.narrate(fmt.Sprintf("  --  left out, because %s is not installed: %s", program, part))
	return false
}

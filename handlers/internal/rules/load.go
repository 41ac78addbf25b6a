// Package rules turns a YAML file with CEL conditions into controllers. The format is described
// in docs/handlers/rules.md and handlers/rules/schema.json.
package rules

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/outrigger-dev/outrigger/server"
)

// maxFileBytes is what a ConfigMap holds.
const maxFileBytes = 1 << 20

// Load reads a rules file, and returns a controller for each of its documents. The error lists
// every problem in the file, one to a line, as "path:line: what is wrong".
func Load(path string) ([]server.Controller, error) {
	opened, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }()
	content, err := io.ReadAll(io.LimitReader(opened, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s: a rules file may hold at most 1 MiB", path)
	}
	return parse(path, content)
}

func parse(path string, content []byte) ([]server.Controller, error) {
	f := &file{path: path, claims: map[string]int{}}
	var controllers []server.Controller
	for _, document := range f.documents(content) {
		if r := readRule(document); r != nil {
			controllers = append(controllers, r.controller())
		}
	}
	if len(controllers) == 0 && len(f.problems) == 0 {
		f.report(1, "the file holds no rule")
	}
	if err := f.err(); err != nil {
		return nil, err
	}
	return controllers, nil
}

// file gathers problems while it is read, so that one start shows them all.
type file struct {
	path     string
	lines    []string
	problems []problem
	// values counts what has been read, aliases expanded.
	values int
	// claims holds the line on which each name that must be unique was first used.
	claims map[string]int
}

type problem struct {
	line int
	text string
}

func (f *file) report(line int, text string) {
	if p := (problem{line, text}); !slices.Contains(f.problems, p) && len(f.problems) <= maxProblems {
		f.problems = append(f.problems, p)
	}
}

// maxProblems keeps a file that is no rules file at all from flooding the log.
const maxProblems = 100

func (f *file) err() error {
	if len(f.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(f.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	for _, p := range f.problems[:min(len(f.problems), maxProblems)] {
		lines = append(lines, fmt.Sprintf("%s:%d: %s", f.path, p.line, p.text))
	}
	if len(f.problems) > maxProblems {
		lines = append(lines, f.path+": too many problems to list")
	}
	return errors.New(strings.Join(lines, "\n"))
}

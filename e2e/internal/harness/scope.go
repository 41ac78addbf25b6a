package harness

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
)

// Run gives a program what a test has: it calls body with a T, cleans up after it, and reports
// whether it passed. When ctx ends it cleans up at once, and abandons body.
func Run(ctx context.Context, name string, body func(T)) bool {
	s := &scope{name: name}
	defer s.close()
	select {
	case <-s.start(body):
		s.close()
		return !s.Failed()
	case <-ctx.Done():
		s.abandoned.Store(true)
		return false
	}
}

// scope is a T outside the testing package.
type scope struct {
	name              string
	failed, abandoned atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

// start runs body in a goroutine of its own, which Fatalf may end.
func (s *scope) start(body func(T)) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		body(s)
	}()
	return done
}

func (s *scope) close() {
	for {
		s.mu.Lock()
		last := len(s.cleanups) - 1
		if last < 0 {
			s.mu.Unlock()
			return
		}
		cleanup := s.cleanups[last]
		s.cleanups = s.cleanups[:last]
		s.mu.Unlock()
		<-s.start(func(T) { cleanup() })
	}
}

func (s *scope) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *scope) Helper()      {}
func (s *scope) Name() string { return s.name }
func (s *scope) Failed() bool { return s.failed.Load() && !s.abandoned.Load() }

func (s *scope) Logf(format string, args ...any) {
	if !s.abandoned.Load() {
		fmt.Fprintln(os.Stderr, s.name+": "+fmt.Sprintf(format, args...))
	}
}

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *scope) Skipf(format string, args ...any) {
	s.Logf("skipped: "+format, args...)
	runtime.Goexit()
}

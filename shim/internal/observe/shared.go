package observe

import (
	"context"
	"sync"
	"time"
)

const (
	// After each read the next rests for restFactor times as long, within these bounds. Reads then
	// take a fixed share of the time however many parents ask, so N deletions cost O(N).
	restFactor   = 4
	shortestRest = 50 * time.Millisecond
	longestRest  = 5 * time.Second
)

// sharedReads lets all who ask at about the same time share one read that begins after they asked.
type sharedReads[K comparable, Q, R any] struct {
	mu sync.Mutex
	// next has an entry for each key that is being read or is resting; nil when nobody waits.
	next map[K]*round[Q, R]
}

type round[Q, R any] struct {
	questions []Q
	read      func(context.Context, []Q) (R, error)
	done      chan struct{}
	result    R
	err       error
}

// ask waits for the next read of the key. The read runs under life, so that it does not end with
// the first caller's ctx.
func (s *sharedReads[K, Q, R]) ask(ctx, life context.Context, key K, question Q, read func(context.Context, []Q) (R, error)) (R, error) {
	s.mu.Lock()
	if s.next == nil {
		s.next = map[K]*round[Q, R]{}
	}
	joined, busy := s.next[key]
	if joined == nil {
		joined = &round[Q, R]{read: read, done: make(chan struct{})}
		s.next[key] = joined
	}
	joined.questions = append(joined.questions, question)
	s.mu.Unlock()
	if !busy {
		go s.serve(life, key)
	}
	select {
	case <-joined.done:
		return joined.result, joined.err
	case <-ctx.Done():
		var none R
		return none, ctx.Err()
	}
}

func (s *sharedReads[K, Q, R]) serve(life context.Context, key K) {
	for {
		s.mu.Lock()
		current := s.next[key]
		if s.next[key] = nil; current == nil {
			delete(s.next, key)
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()
		began := time.Now()
		current.result, current.err = current.read(life, current.questions)
		close(current.done)
		sleep(life, min(max(restFactor*time.Since(began), shortestRest), longestRest))
	}
}

package pace

import (
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

const (
	failuresToOpen = 20
	probeInterval  = time.Second
)

// BreakerState is as InspectService shows it.
type BreakerState = pb.PhaseStatus_Breaker

var errCallFailed = errors.New("the call failed")

// breaker is told of calls after the fact, because most passes go ahead whatever its state.
type breaker struct {
	inner *gobreaker.CircuitBreaker[struct{}]
}

func newBreaker() *breaker {
	return &breaker{gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     probeInterval,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= failuresToOpen },
	})}
}

// count lets only a probe decide a breaker that is not closed: that a healthy parent succeeds says
// nothing about those that keep failing.
func (b *breaker) count(failed, probe bool) {
	if probe || b.closed() {
		_, _ = b.inner.Execute(func() (struct{}, error) {
			if failed {
				return struct{}{}, errCallFailed
			}
			return struct{}{}, nil
		})
	}
}

func (b *breaker) closed() bool { return b.inner.State() == gobreaker.StateClosed }

func (b *breaker) state() BreakerState {
	switch b.inner.State() {
	case gobreaker.StateOpen:
		return pb.PhaseStatus_BREAKER_OPEN
	case gobreaker.StateHalfOpen:
		return pb.PhaseStatus_BREAKER_HALF_OPEN
	default:
		return pb.PhaseStatus_BREAKER_CLOSED
	}
}

// clearFailures closes the breaker with the last parent that fails: no probe is left to do that.
func (l *Lane) clearFailures(e *entry) {
	if e.failures == 0 {
		return
	}
	e.failures = 0
	if l.failing--; l.failing == 0 && !l.breaker.closed() {
		l.breaker = newBreaker()
	}
}

// ResetBreaker closes the breaker, for a handler that has just come back.
func (l *Lane) ResetBreaker() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.breaker = newBreaker()
	l.wakeMeter()
}

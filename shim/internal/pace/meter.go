package pace

import (
	"container/heap"
	"context"
	"time"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

// Meter lets repeated retries and loops out of the waiting rooms as the budget and the breaker
// allow. It runs until ctx ends.
func (l *Lane) Meter(ctx context.Context) {
	var lastProbe time.Time
	for ctx.Err() == nil {
		ready, blockedByBreaker := l.canAdmit(lastProbe)
		if ready {
			if l.budget.take(ctx) && l.admit(lastProbe) {
				lastProbe = time.Now()
			}
			continue
		}
		// The breaker does not say when it turns half open.
		var poll <-chan time.Time
		if blockedByBreaker {
			poll = time.After(probeInterval / 10)
		}
		select {
		case <-l.nudge:
		case <-poll:
		case <-ctx.Done():
		}
	}
}

func (l *Lane) wakeMeter() {
	select {
	case l.nudge <- struct{}{}:
	default:
	}
}

func (l *Lane) awaitBudget(e *entry) {
	if e.room = &l.loops; e.failures > 0 {
		e.room = &l.retries
	}
	heap.Push(e.room, e)
	l.wakeMeter()
}

func (e *entry) leaveRoom() {
	if e.room != nil {
		heap.Remove(e.room, e.slot)
		e.room = nil
	}
}

// nextInLine runs with mu held. It is nil when nobody may go now.
func (l *Lane) nextInLine(lastProbe time.Time) *entry {
	state := l.breaker.state()
	mayRetry := len(l.retries) > 0 && (state == pb.PhaseStatus_BREAKER_CLOSED ||
		state == pb.PhaseStatus_BREAKER_HALF_OPEN && time.Since(lastProbe) >= probeInterval)
	switch {
	case l.metered >= l.share:
		return nil
	case len(l.loops) > 0 && (l.loopsTurn || !mayRetry):
		return l.loops[0]
	case mayRetry:
		return l.retries[0]
	}
	return nil
}

func (l *Lane) canAdmit(lastProbe time.Time) (ready, blockedByBreaker bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.nextInLine(lastProbe) != nil, len(l.retries) > 0 && l.metered < l.share
}

// admit reports whether the pass that it let out is a probe.
func (l *Lane) admit(lastProbe time.Time) (probe bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.nextInLine(lastProbe)
	if e == nil {
		return false
	}
	e.leaveRoom()
	e.held, e.admitted, e.probe = false, true, e.failures > 0 && !l.breaker.closed()
	l.loopsTurn = e.failures > 0
	l.metered++
	l.enqueue(e.uid, Routine)
	return e.probe
}

// waitingRoom is a heap of entries: fewest failures first, and among those the longest due.
type waitingRoom []*entry

func (w *waitingRoom) Len() int { return len(*w) }

func (w *waitingRoom) Less(i, j int) bool {
	a, b := (*w)[i], (*w)[j]
	if a.failures != b.failures {
		return a.failures < b.failures
	}
	return a.until.Before(b.until)
}

func (w *waitingRoom) Swap(i, j int) {
	(*w)[i], (*w)[j] = (*w)[j], (*w)[i]
	(*w)[i].slot, (*w)[j].slot = i, j
}

func (w *waitingRoom) Push(item any) {
	e := item.(*entry)
	e.slot = len(*w)
	*w = append(*w, e)
}

func (w *waitingRoom) Pop() any {
	last := len(*w) - 1
	e := (*w)[last]
	(*w)[last], *w = nil, (*w)[:last]
	return e
}

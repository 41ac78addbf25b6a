package pace

import (
	"container/heap"
	"context"
	"time"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

// Meter lets repeated retries and loops out of the waiting room, fewest failures first, as the
// budget and the breaker allow. It runs until ctx ends.
func (l *Lane) Meter(ctx context.Context) {
	var lastProbe time.Time
	for ctx.Err() == nil {
		ready, blockedByBreaker := l.canAdmit(lastProbe)
		if ready {
			if l.budget.limiter.Wait(ctx) == nil && l.admit() {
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

func (l *Lane) canAdmit(lastProbe time.Time) (ready, blockedByBreaker bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 || l.metered >= l.share {
		return false, false
	}
	state := l.breaker.state()
	ready = l.waiting[0].failures == 0 || state == pb.PhaseStatus_BREAKER_CLOSED ||
		state == pb.PhaseStatus_BREAKER_HALF_OPEN && time.Since(lastProbe) >= probeInterval
	return ready, !ready
}

// admit reports whether the pass that it let out is a probe.
func (l *Lane) admit() (probe bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 || l.waiting[0].failures > 0 && l.breaker.state() == pb.PhaseStatus_BREAKER_OPEN {
		return false
	}
	e := heap.Pop(&l.waiting).(*entry)
	e.held, e.admitted, e.probe = false, true, e.failures > 0 && !l.breaker.closed()
	l.metered++
	l.enqueue(e.uid, Routine)
	return e.probe
}

// waitingRoom is a heap of entries: fewest failures first, and among those the longest due.
type waitingRoom []*entry

func (w *waitingRoom) enter(e *entry) { heap.Push(w, e) }

func (w *waitingRoom) leave(e *entry) {
	if e.slot >= 0 {
		heap.Remove(w, e.slot)
	}
}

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
	(*w)[last], *w, e.slot = nil, (*w)[:last], -1
	return e
}

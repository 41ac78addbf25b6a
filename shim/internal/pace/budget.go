package pace

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

const (
	passesASecond = 20
	passesAtOnce  = 8
	refillTime    = passesAtOnce * time.Second / passesASecond
)

// Budget is what all repeated retries and loops of a shim share.
type Budget struct {
	limiter *rate.Limiter
	// turn has lanes take from the limiter in the order that they asked.
	turn chan struct{}
}

// NewBudget allows 20 passes a second.
func NewBudget() Budget {
	return Budget{rate.NewLimiter(passesASecond, passesAtOnce), make(chan struct{}, 1)}
}

// take waits for the right to one pass, and reports false when ctx ends first. A budget that has run
// dry is left to refill, because waking the process for each pass costs more than the pass.
func (b Budget) take(ctx context.Context) bool {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return false
	}
	if b.limiter.Tokens() < 1 {
		select {
		case <-time.After(refillTime):
		case <-ctx.Done():
		}
	}
	return b.limiter.Wait(ctx) == nil
}

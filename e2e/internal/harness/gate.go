package harness

import (
	"context"
	"sync"
	"sync/atomic"
)

// Gate blocks handlers or requests until a test opens it, or ends.
type Gate struct {
	t       T
	open    chan struct{}
	once    sync.Once
	arrived atomic.Int64
}

// NewGate returns a closed gate.
func NewGate(t T) *Gate {
	g := &Gate{t: t, open: make(chan struct{})}
	t.Cleanup(g.Open)
	return g
}

// Pass blocks until the gate is open or ctx ends. To ignore cancellation, pass
// context.WithoutCancel(ctx).
func (g *Gate) Pass(ctx context.Context) error {
	g.arrived.Add(1)
	select {
	case <-g.open:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Arrivals counts the calls of Pass.
func (g *Gate) Arrivals() int { return int(g.arrived.Load()) }

// AwaitArrival waits until something has come to the gate.
func (g *Gate) AwaitArrival() {
	g.t.Helper()
	Eventually(g.t, "something to reach the gate", func() bool { return g.Arrivals() > 0 })
}

// Open lets everything through, from now on.
func (g *Gate) Open() { g.once.Do(func() { close(g.open) }) }

package harness

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	expiredEvent = `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410,"message":"too old resource version"}}` + "\n"
	// watchBacklog is how many events a delayed watch can hold with their true arrival times.
	watchBacklog = 1024
)

// watch is an open watch.
type watch struct {
	request Request
	silent  atomic.Bool
	expire  context.CancelFunc
}

// lag holds back the events of matching watches: for a while each, or until lifted.
type lag struct {
	match  Match
	delay  time.Duration
	lifted chan struct{}
}

// LagWatches delays each event of matching watches, open and future ones, until lift is called.
func (p *Proxy) LagWatches(match Match, delay time.Duration) (lift func()) {
	l := &lag{match, delay, make(chan struct{})}
	remove := register(p, &p.lags, l)
	return func() { remove(); close(l.lifted) }
}

// PauseWatches holds back the events of matching watches, and delivers them all on resume.
func (p *Proxy) PauseWatches(match Match) (resume func()) { return p.LagWatches(match, 24*time.Hour) }

// SilenceWatches makes the matching watches that are open now deliver nothing more, and never
// close. It returns how many there were.
func (p *Proxy) SilenceWatches(match Match) int {
	return p.eachWatch(match, func(w *watch) { w.silent.Store(true) })
}

// ExpireWatches ends the matching watches that are open now with 410 Gone, and loses the events
// that they held back. It returns how many there were.
func (p *Proxy) ExpireWatches(match Match) int {
	return p.eachWatch(match, func(w *watch) { w.expire() })
}

func (p *Proxy) eachWatch(match Match, do func(*watch)) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.watches {
		if match == nil || match(w.request) {
			do(w)
			count++
		}
	}
	return count
}

type watchEvent struct {
	line    []byte
	arrived time.Time
}

// relay copies a JSON watch, event by event.
func (p *Proxy) relay(client context.Context, request Request, from io.Reader, to http.ResponseWriter) {
	ctx, expire := context.WithCancel(client)
	defer expire()
	w := &watch{request: request, expire: expire}
	p.mu.Lock()
	p.watches[w] = struct{}{}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watches, w)
	}()
	send := func(line []byte) {
		// A client that has gone ends the context.
		_, _ = to.Write(line)
		_ = http.NewResponseController(to).Flush()
	}
	send(nil)

	events := readEvents(ctx, from)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case event, open := <-events:
			switch {
			case w.silent.Load():
				<-ctx.Done()
			case !open:
				return
			case p.awaitDue(ctx, request, event.arrived):
				send(event.line)
			}
		}
	}
	send([]byte(expiredEvent))
}

func readEvents(ctx context.Context, from io.Reader) <-chan watchEvent {
	events := make(chan watchEvent, watchBacklog)
	go func() {
		for reader := bufio.NewReader(from); ; {
			line, err := reader.ReadBytes('\n')
			if err != nil {
				close(events)
				return
			}
			select {
			case events <- watchEvent{line, time.Now()}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return events
}

// awaitDue waits out the lags on an event, and reports whether the watch is still open.
func (p *Proxy) awaitDue(ctx context.Context, request Request, arrived time.Time) bool {
	p.mu.Lock()
	lags := p.lags
	p.mu.Unlock()
	for _, l := range lags {
		if l.match == nil || l.match(request) {
			select {
			case <-time.After(time.Until(arrived.Add(l.delay))):
			case <-l.lifted:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err() == nil
}

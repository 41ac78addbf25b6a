package harness

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

// The phases, for short.
const (
	Prune    = pb.Phase_PHASE_PRUNE
	Sync     = pb.Phase_PHASE_SYNC
	Finalize = pb.Phase_PHASE_FINALIZE
)

// Handler is a test's own handler, served from the test's process on a unix socket.
type Handler struct {
	Address string

	t       T
	options []grpc.ServerOption

	mu      sync.Mutex
	service pb.HandlerServiceServer
	running *grpc.Server
	calls   []Call
}

// Call is a request that a Handler got.
type Call struct {
	*pb.ReconcileRequest
	Arrived  time.Time
	Streamed bool
}

// Names returns the names of the objects that the request showed in a relation.
func (c Call) Names(relation string) []string {
	var names []string
	for _, object := range c.GetRelated()[relation].GetItems() {
		names = append(names, object.GetName())
	}
	return names
}

// Service returns the gRPC service for controllers, to wrap or to give to Handler.Serve.
func Service(t T, controllers ...server.Controller) pb.HandlerServiceServer {
	t.Helper()
	service, err := server.NewHandler(controllers...)
	Must(t, err)
	return service
}

// Host serves controllers.
func (e *Env) Host(controllers ...server.Controller) *Handler {
	e.T.Helper()
	return e.HostService(Service(e.T, controllers...))
}

// HostService serves a raw service, with gRPC's default limits unless options say otherwise.
func (e *Env) HostService(service pb.HandlerServiceServer, options ...grpc.ServerOption) *Handler {
	e.T.Helper()
	h := &Handler{Address: Socket(e.T), t: e.T}
	h.options = append(slices.Clone(options), grpc.ChainUnaryInterceptor(h.recordUnary), grpc.ChainStreamInterceptor(h.recordStream))
	e.T.Cleanup(h.Stop)
	h.Serve(service)
	return h
}

// Stop cuts every connection, as a crash would. Any goroutine may call it.
func (h *Handler) Stop() {
	h.mu.Lock()
	running := h.running
	h.running = nil
	h.mu.Unlock()
	if running != nil {
		running.Stop()
	}
}

// Restart serves the same service again at the same address.
func (h *Handler) Restart() {
	h.t.Helper()
	h.mu.Lock()
	service := h.service
	h.mu.Unlock()
	h.Serve(service)
}

// Serve stops the handler if it runs, and serves another service at the same address.
func (h *Handler) Serve(service pb.HandlerServiceServer) {
	h.t.Helper()
	h.Stop()
	var listener net.Listener
	// A server that was stopped before it began to serve lets go of its socket a moment later.
	Eventually(h.t, "the handler's socket to be free", func() bool {
		var err error
		listener, err = net.Listen("unix", strings.TrimPrefix(h.Address, "unix://"))
		return err == nil
	})
	running := grpc.NewServer(h.options...)
	pb.RegisterHandlerServiceServer(running, service)
	h.mu.Lock()
	h.service, h.running = service, running
	h.mu.Unlock()
	go func() { _ = running.Serve(listener) }()
}

// Calls returns the requests so far in a phase (0 for all) about a parent ("" for all).
func (h *Handler) Calls(phase pb.Phase, parent string) []Call {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.calls), func(c Call) bool {
		return phase != 0 && c.GetPhase() != phase || parent != "" && c.GetParent().GetName() != parent
	})
}

// AwaitCall waits for a request, past or future, that meets every condition, and returns the first.
func (h *Handler) AwaitCall(phase pb.Phase, parent string, conditions ...func(Call) bool) Call {
	h.t.Helper()
	var calls []Call
	Eventually(h.t, "a matching "+phase.String()+" request about "+parent, func() bool {
		calls = h.Calls(phase, parent)
		for _, met := range conditions {
			calls = slices.DeleteFunc(calls, func(c Call) bool { return !met(c) })
		}
		return len(calls) > 0
	})
	return calls[0]
}

func (h *Handler) record(request *pb.ReconcileRequest, streamed bool) {
	if request != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.calls = append(h.calls, Call{request, time.Now(), streamed})
	}
}

func (h *Handler) recordUnary(ctx context.Context, message any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	request, _ := message.(*pb.ReconcileRequest)
	h.record(request, false)
	return next(ctx, message)
}

func (h *Handler) recordStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	return next(service, recordedStream{stream, h})
}

type recordedStream struct {
	grpc.ServerStream
	handler *Handler
}

func (s recordedStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	if streamed, ok := message.(*pb.ReconcileStreamRequest); ok && err == nil {
		s.handler.record(streamed.GetRequest(), true)
	}
	return err
}

// HandlerProcess is a handler that runs as a program of its own.
type HandlerProcess struct {
	*Process
	Address string
}

// StartHandlers runs outrigger-handlers with these arguments.
func (e *Env) StartHandlers(args ...string) *HandlerProcess {
	e.T.Helper()
	return e.StartHandlerProgram(Program(e.T, "outrigger-handlers"), args...)
}

// StartHandlerProgram runs a program that takes --listen, and waits until it listens.
func (e *Env) StartHandlerProgram(path string, args ...string) *HandlerProcess {
	e.T.Helper()
	h := &HandlerProcess{Address: Socket(e.T)}
	h.Process = Start(e.T, Command{Path: path, Args: append([]string{"--listen", h.Address}, args...)})
	h.await("listen", func() bool { return accepts("unix", strings.TrimPrefix(h.Address, "unix://")) })
	return h
}

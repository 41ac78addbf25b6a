package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/outrigger-dev/outrigger/internal/endpoint"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

type stream struct {
	t *testing.T
	pb.HandlerService_ReconcileStreamClient
}

func (s *served) open(t *testing.T) stream {
	opened, err := s.ReconcileStream(patient(t))
	must(t, err)
	return stream{t, opened}
}

func streamed(id uint64, request *pb.ReconcileRequest) *pb.ReconcileStreamRequest {
	return &pb.ReconcileStreamRequest{Id: id, Body: &pb.ReconcileStreamRequest_Request{Request: request}}
}

func (s stream) ask(id uint64, parent string) { must(s.t, s.Send(streamed(id, syncOf(parent)))) }

func (s stream) cancel(id uint64) {
	must(s.t, s.Send(&pb.ReconcileStreamRequest{Id: id, Body: &pb.ReconcileStreamRequest_Cancel{Cancel: &pb.Cancel{}}}))
}

func (s stream) expect(id uint64, code codes.Code) *pb.ReconcileStreamResponse {
	s.t.Helper()
	answer, err := s.Recv()
	must(s.t, err)
	if answer.GetId() != id || codes.Code(answer.GetFailure().GetCode()) != code {
		s.t.Fatalf("got %.300s, want id %d with %s", answer, id, code)
	}
	return answer
}

// script is a Sync function that does what its parent's name says.
type script struct{ entered, resume, cancelled chan struct{} }

func newScript() script {
	return script{make(chan struct{}, 10), make(chan struct{}), make(chan struct{}, 10)}
}

func (s script) sync(ctx context.Context, r *server.Request, d *server.Decision) error {
	d.SetReason(r.Parent.Name)
	switch r.Parent.Name {
	case "block":
		s.entered <- struct{}{}
		select {
		case <-s.resume:
		case <-ctx.Done():
			s.cancelled <- struct{}{}
			return ctx.Err()
		}
	case "panic":
		panic("boom \xff")
	case "error":
		return errors.New("no luck \xff")
	case "permanent":
		return fmt.Errorf("wrapped: %w", server.Permanent(errors.New("bad spec")))
	case "permanent-nil":
		return server.Permanent(nil)
	case "foreign-status":
		return status.Error(codes.InvalidArgument, "from another service")
	case "undeclared":
		r.Related("typo")
	case "not-utf8":
		d.Warn("Bad\xff", "\xff")
		d.Event("Bad\xff", "\xff")
		d.SetCondition(server.Condition{Type: "\xff", Status: "\xff", Reason: "\xff", Message: "\xff"})
		raw := jsonText("{\"a\":\"\xff\"}")
		return errors.Join(d.SetStatus(raw), d.Apply("maps", "m", raw))
	case "huge":
		d.SetReason(strings.Repeat("x", endpoint.MaxMessageBytes))
	case "trace":
		d.SetReason(trace.SpanContextFromContext(ctx).TraceID().String())
	}
	return nil
}

type jsonText string

func (j jsonText) MarshalJSON() ([]byte, error) { return []byte(j), nil }

func TestStreamAndUnaryAnswerAlike(t *testing.T) {
	t.Parallel()
	s := serve(t, server.Options{}, widgets(newScript().sync))
	described, err := s.Describe(patient(t), &pb.DescribeRequest{})
	must(t, err)
	edited := func(edit func(*pb.ReconcileRequest)) *pb.ReconcileRequest {
		request := syncOf("ok")
		edit(request)
		return request
	}
	// One stream carries them all, so no failure may end it.
	st := s.open(t)
	for id, c := range []struct {
		request *pb.ReconcileRequest
		code    codes.Code
		message string
	}{
		{syncOf("ok"), codes.OK, ""},
		{syncOf("panic"), codes.Internal, "panic: boom"},
		{syncOf("error"), codes.Unknown, "no luck"},
		{syncOf("permanent"), codes.InvalidArgument, "wrapped: bad spec"},
		{syncOf("permanent-nil"), codes.OK, ""},
		{syncOf("foreign-status"), codes.Unknown, "from another service"},
		{syncOf("undeclared"), codes.Internal, `relation "typo" is not declared`},
		{syncOf("not-utf8"), codes.OK, ""},
		{edited(func(r *pb.ReconcileRequest) { r.Revision = "stale" }), codes.FailedPrecondition, `revision "stale"`},
		{edited(func(r *pb.ReconcileRequest) { r.Controller = "other" }), codes.FailedPrecondition, `no controller "other"`},
		{edited(func(r *pb.ReconcileRequest) { r.Phase = pb.Phase_PHASE_PRUNE }), codes.InvalidArgument, "does not answer PHASE_PRUNE"},
		{edited(func(r *pb.ReconcileRequest) { r.Parent = nil }), codes.InvalidArgument, "no parent"},
		{edited(func(r *pb.ReconcileRequest) { r.Parent.Json = strings.Repeat(" ", 6<<20) }), codes.OK, ""},
		{edited(func(r *pb.ReconcileRequest) { r.Revision = described.GetControllers()[0].GetRevision() }), codes.OK, ""},
	} {
		decision, err := s.Reconcile(patient(t), c.request)
		if got := status.Convert(err); got.Code() != c.code || !strings.Contains(got.Message(), c.message) {
			t.Errorf("case %d: got %v, want %s with %q", id, err, c.code, c.message)
		}
		must(t, st.Send(streamed(uint64(id), c.request)))
		answer := st.expect(uint64(id), c.code)
		same(t, decision, answer.GetResponse())
		same(t, status.Convert(err).Message(), answer.GetFailure().GetMessage())
	}
	if stack, _ := s.log.find("msg", "handler panicked")["stack"].(string); !strings.Contains(stack, "serve_test.go") {
		t.Errorf("the panic's stack is not in the log: %q", stack)
	}
	if record := s.log.find("object", "ns/error"); record["controller"] != "widgets" || record["level"] != "WARN" {
		t.Errorf("the failure is logged as %v", record)
	}
	if record := s.log.find("object", "ns/permanent-nil"); record != nil {
		t.Errorf("a success is logged: %v", record)
	}
}

func TestASlowRequestHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	script := newScript()
	st := serve(t, server.Options{}, widgets(script.sync)).open(t)
	st.ask(1, "block")
	st.ask(2, "ok")
	st.expect(2, codes.OK)
	// Closing the client's side still leaves time to answer.
	must(t, st.CloseSend())
	close(script.resume)
	st.expect(1, codes.OK)
	if _, err := st.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestEachOfManyRequestsGetsItsOwnAnswer(t *testing.T) {
	t.Parallel()
	st := serve(t, server.Options{}, widgets(newScript().sync)).open(t)
	want, got := map[uint64]string{}, map[uint64]string{}
	for id := range uint64(200) {
		want[id] = fmt.Sprint("w", id)
		st.ask(id, want[id])
	}
	for range want {
		answer, err := st.Recv()
		must(t, err)
		got[answer.GetId()] = answer.GetResponse().GetReason()
	}
	same(t, want, got)
}

func TestCancelStopsOneRequest(t *testing.T) {
	t.Parallel()
	script := newScript()
	st := serve(t, server.Options{}, widgets(script.sync)).open(t)
	st.ask(1, "block")
	st.ask(2, "block")
	st.cancel(7)
	st.cancel(1)
	st.expect(1, codes.Canceled)
	st.cancel(1)
	close(script.resume)
	st.expect(2, codes.OK)
}

func TestTimeoutEndsARequest(t *testing.T) {
	t.Parallel()
	st := serve(t, server.Options{}, widgets(newScript().sync)).open(t)
	request := streamed(1, syncOf("block"))
	request.Timeout = durationpb.New(time.Millisecond)
	must(t, st.Send(request))
	st.expect(1, codes.DeadlineExceeded)
}

func TestALostConnectionCancelsItsRequests(t *testing.T) {
	t.Parallel()
	script := newScript()
	s := serve(t, server.Options{}, widgets(script.sync))
	s.open(t).ask(1, "block")
	await(t, "the request", script.entered)
	must(t, s.conn.Close())
	await(t, "its cancellation", script.cancelled)
}

func TestAnOversizedDecisionFailsAlone(t *testing.T) {
	t.Parallel()
	st := serve(t, server.Options{}, widgets(newScript().sync)).open(t)
	st.ask(1, "huge")
	if message := st.expect(1, codes.InvalidArgument).GetFailure().GetMessage(); !strings.Contains(message, "the limit is") {
		t.Error(message)
	}
	st.ask(2, "ok")
	st.expect(2, codes.OK)
}

func TestStopLetsRunningRequestsFinish(t *testing.T) {
	t.Parallel()
	script := newScript()
	s := serve(t, server.Options{}, widgets(script.sync))
	watching, stopWatching := context.WithCancel(patient(t))
	defer stopWatching()
	health, err := healthpb.NewHealthClient(s.conn).Watch(watching, &healthpb.HealthCheckRequest{})
	must(t, err)
	expectHealth := func(want healthpb.HealthCheckResponse_ServingStatus) {
		update, err := health.Recv()
		must(t, err)
		same(t, want, update.GetStatus())
	}
	expectHealth(healthpb.HealthCheckResponse_SERVING)
	busy, idle := s.open(t), s.open(t)
	idle.ask(1, "ok")
	idle.expect(1, codes.OK)
	busy.ask(1, "block")
	unary := make(chan error, 1)
	go func() { _, err := s.Reconcile(watching, syncOf("block")); unary <- err }()
	await(t, "the first request", script.entered)
	await(t, "the second request", script.entered)

	s.stop()
	expectHealth(healthpb.HealthCheckResponse_NOT_SERVING)
	expectEnd := func(st stream) {
		if _, err := st.Recv(); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "the handler is stopping") {
			t.Errorf("the stream ended with %v", err)
		}
	}
	expectEnd(idle)
	select {
	case <-s.stopped:
		t.Fatal("Serve returned while requests were running")
	default:
	}
	close(script.resume)
	busy.expect(1, codes.OK)
	must(t, <-unary)
	expectEnd(busy)
	stopWatching()
	await(t, "Serve to return", s.stopped)
}

func TestHealthAndReflectionAreOn(t *testing.T) {
	t.Parallel()
	s := serve(t, server.Options{}, widgets(newScript().sync))
	const service = "outrigger.v1.HandlerService"
	checked, err := healthpb.NewHealthClient(s.conn).Check(patient(t), &healthpb.HealthCheckRequest{Service: service})
	must(t, err)
	same(t, healthpb.HealthCheckResponse_SERVING, checked.GetStatus())

	reflection, err := reflectionpb.NewServerReflectionClient(s.conn).ServerReflectionInfo(patient(t))
	must(t, err)
	reflect := func(request *reflectionpb.ServerReflectionRequest) *reflectionpb.ServerReflectionResponse {
		must(t, reflection.Send(request))
		answer, err := reflection.Recv()
		must(t, err)
		return answer
	}
	listed := reflect(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
	if !slices.ContainsFunc(listed.GetListServicesResponse().GetService(), func(s *reflectionpb.ServiceResponse) bool { return s.GetName() == service }) {
		t.Errorf("reflection lists %v", listed)
	}
	found := reflect(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service},
	})
	if len(found.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
		t.Errorf("reflection answers %v", found)
	}
}

func TestTheTraceReachesTheFunction(t *testing.T) {
	t.Parallel()
	const id = "0af7651916cd43dd8448eb211c80319c"
	const traceparent = "00-" + id + "-b7ad6b7169203331-01"
	s := serve(t, server.Options{}, widgets(newScript().sync))
	decision, err := s.Reconcile(metadata.AppendToOutgoingContext(patient(t), "traceparent", traceparent), syncOf("trace"))
	must(t, err)
	same(t, id, decision.GetReason())

	st, request := s.open(t), streamed(1, syncOf("trace"))
	request.Traceparent = traceparent
	must(t, st.Send(request))
	same(t, id, st.expect(1, codes.OK).GetResponse().GetReason())
}

func TestMetricsCountEachStreamedRequest(t *testing.T) {
	t.Parallel()
	s := serve(t, server.Options{MetricsAddress: "127.0.0.1:0"}, widgets(newScript().sync))
	st := s.open(t)
	for id := range uint64(2) {
		st.ask(id, "panic")
		st.expect(id, codes.Internal)
	}
	request, err := http.NewRequestWithContext(patient(t), http.MethodGet, fmt.Sprint("http://", s.log.find("service", "metrics")["address"], "/metrics"), nil)
	must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	const want = `grpc_server_handled_total{grpc_code="Internal",grpc_method="Reconcile",grpc_service="outrigger.v1.HandlerService",grpc_type="unary"} 2`
	if !strings.Contains(string(body), want) {
		t.Errorf("no %s in\n%s", want, body)
	}
}

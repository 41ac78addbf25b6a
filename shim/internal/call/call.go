package call

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-dev/outrigger/internal/endpoint"
	"github.com/outrigger-dev/outrigger/internal/telemetry"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

// largestStreamed is well under the 4 MiB at which a stock server ends the whole stream.
const largestStreamed = 2 << 20

const maxErrorBytes = 4096

// ErrNotSent says that the handler went down before the request left.
var ErrNotSent = errors.New("the handler is down")

// Error is a failed call.
type Error struct {
	Code    codes.Code
	Message string
	// Lost says that the connection broke while the request was in flight.
	Lost bool
	// TooLarge says that the request was refused for its size.
	TooLarge bool
}

func (e *Error) Error() string { return e.Message }

// Options shape one call.
type Options struct {
	Timeout time.Duration
	// Cancel, when closed, tells the handler to stop. The call still awaits its answer.
	Cancel <-chan struct{}
	// Suspect sends the request alone, so that if it kills the handler no other suspect is blamed.
	Suspect bool
}

// Call asks one question. Its error is ErrNotSent or an *Error.
func (c *Client) Call(ctx context.Context, request *pb.ReconcileRequest, options Options) (*pb.ReconcileResponse, error) {
	size := proto.Size(request)
	if size > endpoint.MaxMessageBytes {
		return nil, tooLarge(size, fmt.Sprintf("the shim's limit is %d", endpoint.MaxMessageBytes))
	}
	if options.Suspect {
		select {
		case c.suspects <- struct{}{}:
			defer func() { <-c.suspects }()
		case <-ctx.Done():
			return nil, ErrNotSent
		}
	}
	s, down := c.current()
	if down != nil {
		return nil, ErrNotSent
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	var answer *pb.ReconcileResponse
	err := errNoStream
	if s.stream != nil && size <= largestStreamed && !options.Suspect {
		answer, err = s.stream.call(ctx, request, options)
	}
	if errors.Is(err, errNoStream) {
		if traceparent := telemetry.Traceparent(ctx); traceparent != "" {
			ctx = metadata.AppendToOutgoingContext(ctx, telemetry.TraceparentKey, traceparent)
		}
		answer, err = c.service.Reconcile(ctx, request)
	}
	if err == nil || errors.Is(err, ErrNotSent) {
		return answer, err
	}
	return nil, c.explain(err, s, size, options.Timeout)
}

func (c *Client) explain(err error, s *session, size int, timeout time.Duration) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	reply := status.Convert(err)
	failure := &Error{Code: reply.Code(), Message: fmt.Sprintf("the handler answered %s: %.*s", reply.Code(), maxErrorBytes, reply.Message())}
	switch reply.Code() {
	case codes.DeadlineExceeded:
		failure.Message = fmt.Sprintf("the handler did not answer within %s", timeout)
	case codes.FailedPrecondition:
		select {
		case c.redescribe <- struct{}{}:
		default:
		}
	case codes.ResourceExhausted:
		if size > largestStreamed && strings.Contains(reply.Message(), "larger than max") {
			return tooLarge(size, "the handler refuses that ("+reply.Message()+")")
		}
	case codes.Unavailable:
		select {
		case <-s.ended:
			return lost(err)
		default:
		}
		if c.conn.GetState() != connectivity.Ready {
			return lost(err)
		}
	default:
	}
	return failure
}

func lost(cause error) *Error {
	return &Error{Code: codes.Unavailable, Lost: true, Message: "the handler went away while it had this request: " + status.Convert(cause).Message()}
}

func tooLarge(size int, why string) *Error {
	return &Error{Code: codes.ResourceExhausted, TooLarge: true, Message: fmt.Sprintf(
		"the request has %d bytes, and %s: raise the handler's limit on received messages, "+
			"or set metadata_only or a selector on the relation with the large objects", size, why)}
}

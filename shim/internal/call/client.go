// Package call is the shim's gRPC client: it keeps a handler connected, and turns a request into a
// decision over the stream or a unary call.
package call

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/outrigger-dev/outrigger/internal/endpoint"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

const (
	describeTimeout = 10 * time.Second
	// redescribeInterval spaces out Describe while a declaration is refused or keeps changing.
	redescribeInterval = 2 * time.Second
	firstReconnect     = 50 * time.Millisecond
	longestReconnect   = time.Second
)

// Listener hears what happens to the connection, from one goroutine.
type Listener interface {
	// Described takes a declaration, and reports whether all of it was accepted.
	Described(*pb.DescribeResponse) bool
	Connected()
	Disconnected(error)
}

// Client talks to one handler.
type Client struct {
	address    string
	conn       *grpc.ClientConn
	service    pb.HandlerServiceClient
	log        *slog.Logger
	redescribe chan struct{}
	// suspects lets through one at a time the requests that were in flight when the handler died.
	suspects chan struct{}

	mu      sync.Mutex
	session *session
	down    error
}

// session lasts from a successful Describe until the connection or the stream breaks.
type session struct {
	// stream is nil for a handler with several replicas, which one stream could not spread over.
	stream *stream
	ended  <-chan struct{}
}

// Dial checks the address and the credentials. Run connects.
func Dial(address string, security endpoint.Security, log *slog.Logger) (*Client, error) {
	options := []grpc.DialOption{
		grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(newBoundedCodec())),
		// Fixed windows spare the pings with which gRPC would size them.
		grpc.WithStaticStreamWindowSize(4 << 20), grpc.WithStaticConnWindowSize(4 << 20),
	}
	if endpoint.IsDNS(address) {
		options = append(options, spreadOverReplicas()...)
	}
	conn, err := endpoint.Dial(address, security, options...)
	if err != nil {
		return nil, err
	}
	return &Client{
		address: address, conn: conn, service: pb.NewHandlerServiceClient(conn), log: log.With("handler", address),
		redescribe: make(chan struct{}, 1), suspects: make(chan struct{}, 1),
		down: fmt.Errorf("the handler at %s has not answered yet", address),
	}, nil
}

// Address is as it was given.
func (c *Client) Address() string { return c.address }

// Close frees the connection.
func (c *Client) Close() { _ = c.conn.Close() }

// Down says why the handler cannot be asked, or is nil.
func (c *Client) Down() error {
	_, err := c.current()
	return err
}

func (c *Client) current() (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session, c.down
}

func (c *Client) set(s *session, down error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session, c.down = s, down
}

// Run keeps the handler connected until ctx ends.
func (c *Client) Run(ctx context.Context, listener Listener) {
	pause := firstReconnect
	for {
		began := time.Now()
		cause := c.serve(ctx, listener)
		if ctx.Err() != nil {
			return
		}
		down := fmt.Errorf("the handler at %s is down: %s", c.address, status.Convert(cause).Message())
		c.set(nil, down)
		listener.Disconnected(down)
		if time.Since(began) > describeTimeout {
			pause = firstReconnect
		}
		// A handler that has just come up need not wait out the pause.
		paused, cancel := context.WithTimeout(ctx, pause)
		if state := c.conn.GetState(); state == connectivity.TransientFailure {
			c.conn.WaitForStateChange(paused, state)
		} else {
			<-paused.Done()
		}
		cancel()
		pause = min(2*pause, longestReconnect)
	}
}

func (c *Client) serve(ctx context.Context, listener Listener) error {
	life, end := context.WithCancelCause(ctx)
	defer end(nil)
	accepted, err := c.describe(life, listener)
	if err != nil {
		return err
	}
	s := &session{ended: life.Done()}
	if !endpoint.IsDNS(c.address) {
		if s.stream, err = openStream(life, c.service, c.log, func(err error) {
			// New passes must see at once that nothing can be asked.
			c.drop(s, err)
			end(err)
		}); err != nil {
			return err
		}
	}
	go func() {
		if !c.awaitLoss(life) {
			return
		}
		// A handler that drains still answers on its stream, which then ends by itself.
		if s.stream != nil {
			select {
			case <-s.stream.closed:
			case <-life.Done():
			}
		}
		end(errors.New("the connection was closed"))
	}()
	c.set(s, nil)
	listener.Connected()
	for {
		var again <-chan time.Time
		if !accepted {
			again = time.After(redescribeInterval)
		}
		select {
		case <-life.Done():
			return context.Cause(life)
		case <-c.redescribe:
		case <-again:
		}
		if accepted, err = c.describe(life, listener); err != nil {
			return err
		}
		select {
		case <-life.Done():
		case <-time.After(longestReconnect):
		}
	}
}

// awaitLoss reports false when ctx ends before the connection does.
func (c *Client) awaitLoss(ctx context.Context) bool {
	// gRPC lets calls through a moment before it says that the connection is ready.
	if state := c.conn.GetState(); state != connectivity.Ready {
		lagging, cancel := context.WithTimeout(ctx, longestReconnect)
		defer cancel()
		c.conn.WaitForStateChange(lagging, state)
	}
	return c.conn.WaitForStateChange(ctx, connectivity.Ready)
}

func (c *Client) drop(s *session, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session == s {
		c.session, c.down = nil, fmt.Errorf("the handler at %s is down: %s", c.address, status.Convert(cause).Message())
	}
}

func (c *Client) describe(ctx context.Context, listener Listener) (accepted bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	described, err := c.service.Describe(ctx, &pb.DescribeRequest{})
	if code := status.Code(err); code == codes.Unavailable {
		return false, err
	} else if err != nil {
		return false, fmt.Errorf("its Describe failed with %s: %s", code, status.Convert(err).Message())
	}
	return listener.Described(described), nil
}

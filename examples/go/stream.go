package main

import (
	"context"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "juece/juecev1"
)

const (
	windowItems     = 256 // read ahead of the results
	maxMessageBytes = 4 << 20
	firstPause      = 100 * time.Millisecond
	// By default nginx cuts a call at 1 MiB. A stream that was cut so goes on in calls of at most this size.
	proxyBytes = 1_000_000
)

// errNextCall ends a call after which the next may start at once.
var errNextCall = errors.New("the call is full")

// A load is what one call has carried.
type load struct{ items, bytes atomic.Int64 }

// An outcome has a result or an error, never both.
type outcome struct {
	request *pb.DecideRequest
	result  *pb.DecideResponse
	err     error
}

type entry struct {
	outcome
	message *pb.DecideStreamRequest
}

type stream struct {
	inputs     <-chan *pb.DecideRequest // nil once it is closed
	handle     func(outcome) error
	unanswered []entry
	taken      int
	callBytes  int64         // the most that one call may carry
	pause      time.Duration // before the next connection
	waited     time.Duration // since the server last worked
	replicas   search
}

// decideAll hands each input's outcome to handle, once and in order. When the stream breaks, it opens another
// and sends the unanswered items again. It gives up when its pauses add up to patience.
func decideAll(
	ctx context.Context,
	client pb.DecisionServiceClient,
	inputs <-chan *pb.DecideRequest,
	patience time.Duration,
	handle func(outcome) error,
) error {
	s := stream{inputs: inputs, handle: handle, callBytes: math.MaxInt64, pause: firstPause}
	for {
		err := s.attempt(ctx, client)
		if err == errNextCall || s.replicas.goesOn(err) {
			continue
		}
		// A server that is cut off cancels its calls, and gRPC reports some broken writes as Internal.
		code := status.Code(err)
		if (code != codes.Unavailable && code != codes.Canceled && code != codes.Internal) || s.waited >= patience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(s.pause):
		}
		s.waited += s.pause
		if s.pause < time.Second {
			s.pause *= 2
		}
	}
}

// attempt uses one connection. It reads while it writes: the server stops reading from a client that does not.
func (s *stream) attempt(ctx context.Context, client pb.DecisionServiceClient) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := client.DecideStream(ctx)
	if err != nil {
		return err
	}
	if header, _ := call.Header(); len(header.Get("x-request-id")) > 0 && len(s.unanswered) == 0 {
		s.pause, s.waited = firstPause, 0
	}
	outgoing := make(chan *pb.DecideStreamRequest, windowItems) // holds the whole window, so it never blocks
	for _, entry := range s.unanswered {
		outgoing <- entry.message
	}
	if s.inputs == nil {
		close(outgoing)
	}
	replies, ended := make(chan *pb.DecideStreamResponse), make(chan error, 1)
	var carried load
	answered := s.taken - len(s.unanswered)
	go send(ctx, call, outgoing, s.callBytes, &carried)
	go func() { ended <- receive(ctx, call, replies) }()

	for {
		inputs := s.inputs
		if len(s.unanswered) == windowItems {
			inputs = nil
		}
		select {
		case request, ok := <-inputs:
			if ok {
				outgoing <- s.add(request)
			} else {
				s.inputs = nil
				close(outgoing)
			}
		case reply := <-replies:
			for _, item := range reply.Items {
				if err := s.match(item); err != nil {
					return err
				}
			}
		case err := <-ended:
			return s.explain(err, call.Trailer(), &carried, s.taken-len(s.unanswered) > answered)
		}
	}
}

// explain says what the end of a call means for the stream.
func (s *stream) explain(err error, trailer metadata.MD, carried *load, progressed bool) error {
	cut := status.Code(err) == codes.Internal && strings.Contains(err.Error(), "RST_STREAM")
	switch {
	case s.inputs == nil && len(s.unanswered) == 0:
		return nil
	case err == io.EOF && progressed && s.callBytes == proxyBytes:
		return errNextCall
	case err == io.EOF:
		return status.Error(codes.Unavailable, "the stream ended early")
	case cut && carried.bytes.Load() > proxyBytes && carried.items.Load() > 1:
		s.callBytes = proxyBytes
		return errNextCall
	case cut && carried.bytes.Load() > proxyBytes:
		return status.Error(codes.ResourceExhausted, "a proxy seems to refuse a request this large; in nginx, set client_max_body_size 0")
	case cut:
		return status.Errorf(codes.Unavailable, "the call was cut on its way, as by a proxy: %v", err)
	case status.Code(err) == codes.ResourceExhausted && pushback(trailer) >= 0:
		s.pause = firstPause + pushback(trailer)
		return status.Errorf(codes.Unavailable, "the server is busy: %v", err)
	}
	return err
}

// pushback is how long a busy server asks us to wait. It is negative if the call must not be sent again.
func pushback(trailer metadata.MD) time.Duration {
	milliseconds, err := strconv.Atoi(strings.Join(trailer.Get("grpc-retry-pushback-ms"), ","))
	if err != nil {
		return -1
	}
	return time.Duration(milliseconds) * time.Millisecond
}

func (s *stream) add(request *pb.DecideRequest) *pb.DecideStreamRequest {
	item := &pb.DecideStreamRequest_Item{Id: strconv.Itoa(s.taken), Request: request}
	added := entry{outcome{request: request}, &pb.DecideStreamRequest{Items: []*pb.DecideStreamRequest_Item{item}}}
	// Invalid UTF-8 or too many bytes would end the whole stream, so an empty item holds this one's place.
	if data, err := proto.Marshal(added.message); err != nil {
		item.Request, added.err = nil, status.Error(codes.InvalidArgument, err.Error())
	} else if len(data) > maxMessageBytes {
		item.Request = nil
		added.err = status.Errorf(codes.InvalidArgument, "the request has %d bytes; the limit is %d", len(data), maxMessageBytes)
	}
	s.taken++
	s.unanswered = append(s.unanswered, added)
	return added.message
}

func (s *stream) match(item *pb.DecideStreamResponse_Item) error {
	if len(s.unanswered) == 0 || s.unanswered[0].message.Items[0].Id != item.Id {
		return status.Error(codes.Unknown, "the server answered out of order")
	}
	done := s.unanswered[0].outcome
	if done.err == nil {
		if done.result = item.GetResult(); done.result == nil {
			done.err = status.Error(codes.Code(item.GetError().Code), item.GetError().Message)
		} else if err := checkModel(done.request.Model, done.result.Model); err != nil {
			return err
		}
	}
	if code := status.Code(done.err); code == codes.NotFound || code == codes.PermissionDenied {
		return done.err // no fault of this item, which is kept for another replica
	}
	s.unanswered = s.unanswered[1:]
	s.pause, s.waited, s.replicas = firstPause, 0, search{}
	return s.handle(done)
}

func send(
	ctx context.Context,
	call pb.DecisionService_DecideStreamClient,
	outgoing <-chan *pb.DecideStreamRequest,
	callBytes int64,
	carried *load,
) {
	for {
		select {
		case <-ctx.Done():
			return
		case message, ok := <-outgoing:
			size := int64(proto.Size(message)) + 5 // with gRPC's prefix
			if !ok || (carried.items.Load() > 0 && carried.bytes.Load()+size > callBytes) {
				call.CloseSend()
				return
			}
			carried.items.Add(1)
			carried.bytes.Add(size)
			if call.Send(message) != nil {
				return // Recv gives the cause
			}
		}
	}
}

func receive(ctx context.Context, call pb.DecisionService_DecideStreamClient, replies chan<- *pb.DecideStreamResponse) error {
	for {
		reply, err := call.Recv()
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case replies <- reply:
		}
	}
}

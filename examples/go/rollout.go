package main

import (
	"errors"
	"fmt"
	"math/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "juece/juecev1"
)

// The channel does not say how many replicas a name has, so it is asked this often and this long for a model.
const searchTries, searchTime = 16, time.Second

var errOldServer = errors.New("the server is too old to know models by name")

// checkModel refuses the answer of an older server, which ignores the name and answers with its only model.
func checkModel(requested string, answered *pb.Model) error {
	if answered.GetRequested() == requested {
		return nil
	}
	return fmt.Errorf("%w: %q answered a call for %q", errOldServer, answered.GetName(), requested)
}

// A search looks for a replica that has the model, as only some do during a rollout.
type search struct {
	tries int
	start time.Time
}

// goesOn says whether to try again after err. The channel gives the next try to the next replica.
func (s *search) goesOn(err error) bool {
	if status.Code(err) != codes.NotFound && !errors.Is(err, errOldServer) {
		return false
	}
	if s.tries++; s.tries == 1 {
		s.start = time.Now()
	}
	if s.tries == searchTries || time.Since(s.start) > searchTime {
		return false
	}
	time.Sleep(time.Duration(rand.Intn(4*s.tries)) * time.Millisecond) // a replica may still be connecting
	return true
}

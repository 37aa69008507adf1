// Prints the outcome of each case that test_routes.py sends.
package main

import (
	"encoding/json"
	"os"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	pb "juece/juecev1"
	"juece/routing"
)

type given struct {
	Band, Confident, Certified, Path, Fingerprint string
	Review, Reject                                float64
	Options                                       []string
	AtLeast                                       float64            `json:"at_least"`
	ByOption                                      map[string]float64 `json:"by_option"`
	Strictest                                     []given
	Unsure                                        bool
	Request                                       json.RawMessage
}

func (g given) Route(reply routing.Reply) (routing.Outcome, error) {
	switch {
	case g.Band != "":
		return routing.Band{Question: g.Band, Review: g.Review, Reject: g.Reject, Options: g.Options}.Route(reply)
	case g.Confident != "":
		return routing.Confident{Question: g.Confident, AtLeast: g.AtLeast, ByOption: g.ByOption}.Route(reply)
	case g.Strictest != nil:
		return routing.Strictest{g.Strictest[0], g.Strictest[1]}.Route(reply)
	}
	request := &pb.DecideRequest{}
	must(protojson.Unmarshal(g.Request, request))
	policies, err := routing.LoadThresholds(g.Path, request, g.Fingerprint)
	if err != nil {
		return routing.Outcome{}, err
	}
	outcome, err := policies[g.Certified].Route(reply)
	if g.Unsure {
		outcome.Rule = strings.Join(policies[g.Certified].Unsure(outcome.Answer), " ")
	}
	return outcome, err
}

func main() {
	var cases []struct {
		Policy             given
		Streamed           bool
		Decide, Tournament json.RawMessage
		Error              *pb.Error
	}
	must(json.NewDecoder(os.Stdin).Decode(&cases))
	for _, one := range cases {
		var result routing.Result = (*pb.DecideResponse)(nil) // as a failed call gives it
		if decided := new(pb.DecideResponse); one.Decide != nil {
			must(protojson.Unmarshal(one.Decide, decided))
			result = decided
		} else if played := new(pb.TournamentResponse); one.Tournament != nil {
			must(protojson.Unmarshal(one.Tournament, played))
			result = played
		}
		reply := routing.Of(result, status.Error(codes.Code(one.Error.GetCode()), one.Error.GetMessage()))
		if one.Streamed {
			reply = routing.OfItem(result, one.Error)
		}
		outcome, err := one.Policy.Route(reply)
		words := []string{outcome.Route.String(), outcome.Rule}
		if err != nil {
			words = []string{status.Code(err).String(), status.Convert(err).Message()}
		}
		must(json.NewEncoder(os.Stdout).Encode(words))
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

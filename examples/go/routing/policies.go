// Package routing turns probabilities into accept, review or reject. It agrees with Python's juece.routing.
//
//	policy := routing.Confident{Question: "team", AtLeast: 0.5}
//	outcome, err := policy.Route(routing.Of(client.Decide(ctx, request)))
package routing

import (
	"fmt"
	"math"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "juece/juecev1"
)

// A Route's zero value is Review, so that an Outcome that comes with an error accepts nothing.
type Route int

// In order of strictness.
const (
	Accept Route = iota - 1
	Review
	Reject
)

func (r Route) String() string { return [...]string{"accept", "review", "reject"}[r-Accept] }

// An Outcome has an Answer, or else the Err of the call that gave none.
type Outcome struct {
	Route    Route
	Rule     string // what decided, such as "dept: confidence < 0.5"; "error" if there was no answer
	Question string
	Answer   *pb.Answer
	Err      error
}

// A Policy is a pure function of a reply. A failed call is reviewed. The error is for a mistake in the policy.
type Policy interface {
	Route(Reply) (Outcome, error)
}

// A Result is a *pb.DecideResponse or a *pb.TournamentResponse.
type Result interface{ GetModel() *pb.Model }

// A Reply is what a call, or an item of a stream, gave.
type Reply struct {
	Result Result
	Err    error
}

// Of takes what a call returns.
func Of(result Result, err error) Reply { return Reply{result, err} }

// OfItem takes a stream item's GetResult() and GetError().
func OfItem(result Result, failure *pb.Error) Reply {
	return Reply{result, status.Error(codes.Code(failure.GetCode()), failure.GetMessage())}
}

// Band accepts below Review, and rejects from Reject up. Both are probabilities of the unwanted Options
// together, or if those are nil, of a yes. Of tags, each of which stands alone, the likeliest counts.
type Band struct {
	Question       string
	Review, Reject float64
	Options        []string
}

func (b Band) Route(reply Reply) (Outcome, error) {
	options, distinct := b.Options, map[string]bool{}
	if options == nil {
		options = []string{"true"}
	}
	for _, option := range options {
		distinct[option] = true
	}
	if err := firstOf(checkShare(b.Review, "review"), checkShare(b.Reject, "reject")); err != nil {
		return Outcome{}, err
	} else if b.Review > b.Reject {
		return Outcome{}, invalid("review (%v) must not be above reject (%v)", b.Review, b.Reject)
	} else if len(options) == 0 || len(distinct) < len(options) {
		return Outcome{}, invalid("options must be one or more different keys")
	}
	return onQuestion(b.Question, reply, func(answer *pb.Answer) (Route, string, error) {
		risk, name := 0.0, "P("+strings.Join(options, " or ")+")"
		for _, option := range options {
			probability, err := probabilityOf(option, answer, b.Question)
			if err != nil {
				return Review, "", err
			}
			if answer.GetTags() == nil {
				risk += probability
			} else if option == options[0] || probability > risk {
				risk, name = probability, "P("+option+")"
			}
		}
		switch {
		case risk >= b.Reject:
			return Reject, fmt.Sprintf("%s >= %.6g", name, b.Reject), nil
		case risk >= b.Review:
			return Review, fmt.Sprintf("%.6g <= %s < %.6g", b.Review, name, b.Reject), nil
		}
		return Accept, fmt.Sprintf("%s < %.6g", name, b.Review), nil
	})
}

// Confident accepts an answer whose confidence is AtLeast this, and reviews the rest. An option in ByOption has
// its own threshold when it is the answer, or a tag that is given.
type Confident struct {
	Question string
	AtLeast  float64
	ByOption map[string]float64
}

func (c Confident) Route(reply Reply) (Outcome, error) {
	err := checkShare(c.AtLeast, "AtLeast")
	for option, threshold := range c.ByOption {
		err = firstOf(err, checkShare(threshold, fmt.Sprintf("ByOption: %q", option)))
	}
	if err != nil {
		return Outcome{}, err
	}
	return onQuestion(c.Question, reply, c.judge)
}

func (c Confident) judge(answer *pb.Answer) (Route, string, error) {
	for option := range c.ByOption { // a misspelt key would leave a risky option on the default threshold
		if _, err := probabilityOf(option, answer, c.Question); err != nil {
			return Review, "", err
		}
	}
	margin, needed, tier := math.Inf(1), c.AtLeast, ""
	for _, one := range parts(answer) {
		least, suffix := c.AtLeast, ""
		if own, ok := c.ByOption[one.key]; ok && one.given {
			least, suffix = own, " for "+one.key
		}
		if one.confidence-least < margin {
			margin, needed, tier = one.confidence-least, least, suffix
		}
	}
	if margin >= 0 && len(answer.Probabilities) > 0 {
		return Accept, fmt.Sprintf("confidence >= %.6g%s", needed, tier), nil
	}
	return Review, fmt.Sprintf("confidence < %.6g%s", needed, tier), nil
}

type part struct {
	key        string
	given      bool
	confidence float64
}

// parts gives an answer's likeliest option, or else each tag. A tag's confidence is 0 at its threshold, and 1 at a
// probability of 0 or 1.
func parts(answer *pb.Answer) (found []part) {
	if answer.GetTags() == nil {
		return []part{{likeliest(answer.GetProbabilities()).GetKey(), true, answer.GetConfidence()}}
	}
	for index, one := range answer.Probabilities {
		chance, cut := one.Probability, answer.GetTags().Thresholds[index].Probability
		found = append(found, part{one.Key, chance >= cut, math.Max((chance-cut)/(1-cut), 1-chance/cut)})
	}
	return found
}

// Strictest rejects if any policy does, else reviews if any does, else accepts. The earliest such policy decides.
type Strictest []Policy

func (s Strictest) Route(reply Reply) (strictest Outcome, _ error) {
	if len(s) == 0 {
		return Outcome{}, invalid("Strictest needs one or more policies")
	}
	for index, policy := range s {
		if outcome, err := policy.Route(reply); err != nil {
			return Outcome{}, err
		} else if index == 0 || outcome.Route > strictest.Route {
			strictest = outcome
		}
	}
	return strictest, nil
}

// onQuestion judges the answer to one question. A tournament has only one, whatever name is given here.
func onQuestion(question string, reply Reply, judge func(*pb.Answer) (Route, string, error)) (Outcome, error) {
	failed := Outcome{Route: Review, Rule: "error", Question: question, Err: reply.failure()}
	if failed.Err != nil {
		return failed, nil
	}
	answer, err := answerIn(reply.Result, question)
	if err != nil {
		return Outcome{}, err
	}
	for _, one := range answer.Probabilities {
		if math.IsNaN(one.Probability) || math.IsInf(one.Probability, 0) {
			failed.Err = status.Error(codes.Internal, "a probability is not finite")
			return failed, nil
		}
	}
	route, rule, err := judge(answer)
	if err != nil {
		return Outcome{}, err
	}
	return Outcome{Route: route, Rule: question + ": " + rule, Question: question, Answer: answer}, nil
}

// failure also finds a missing result, which getters would read as zeros.
func (r Reply) failure() error {
	if r.Err == nil && (r.Result == nil || r.Result.GetModel() == nil) {
		return status.Error(codes.Unknown, "there is no result")
	}
	return r.Err
}

func answerIn(result Result, question string) (*pb.Answer, error) {
	var names []string
	switch result := result.(type) {
	case *pb.TournamentResponse: // all options, as the finalists' odds alone look too sure
		best, count, confidence := likeliest(result.Ranking), float64(len(result.Ranking)), 1.0
		if count != 1 { // the conversion keeps Go from fusing the operations, which would round otherwise
			confidence = math.Min(math.Max((float64(count*best.GetProbability())-1)/(count-1), 0), 1)
		}
		value := &pb.Answer_Choice{Choice: best.GetKey()}
		return &pb.Answer{Probabilities: result.Ranking, Confidence: confidence, Value: value, Tournament: true}, nil
	case *pb.DecideResponse:
		for _, answer := range result.Answers {
			if answer.Name == question {
				return answer, nil
			}
			names = append(names, answer.Name)
		}
	}
	return nil, invalid("the result has no question %q; it has %q", question, names)
}

func probabilityOf(option string, answer *pb.Answer, question string) (float64, error) {
	var keys []string
	for _, one := range answer.Probabilities {
		if one.Key == option {
			return one.Probability, nil
		}
		keys = append(keys, one.Key)
	}
	return 0, invalid("question %q has no option %q; it has %q", question, option, keys)
}

// likeliest gives the earliest on a tie.
func likeliest(probabilities []*pb.Probability) (best *pb.Probability) {
	for _, one := range probabilities {
		if best == nil || one.Probability > best.Probability {
			best = one
		}
	}
	return best
}

func checkShare(value float64, name string) error {
	if value >= 0 && value <= 1 {
		return nil
	}
	return invalid("%s must be a number from 0 to 1, not %v", name, value)
}

func firstOf(errors ...error) error {
	for _, err := range errors {
		if err != nil {
			return err
		}
	}
	return nil
}

func invalid(format string, values ...any) error {
	return status.Errorf(codes.InvalidArgument, format, values...)
}

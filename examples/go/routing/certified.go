package routing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "juece/juecev1"
)

const format, version = "juece-thresholds", 1

// A Certificate is a threshold on an answer's confidence, what it promises, and the evidence.
type Certificate struct {
	MinConfidence         *float64 // nil if nothing could be certified
	MaxError, Level       float64
	Rows, Accepted, Wrong uint32 // Wrong counts among the accepted
	// Of tags. The fields above are for the whole answer, and these for each tag's own yes or no.
	Tags map[string]Certificate
}

// Certified accepts what its certificate covers. A result from another model is a FailedPrecondition.
type Certified struct {
	Question    string
	Certificate Certificate
	Fingerprint string
}

func (c Certified) Route(reply Reply) (Outcome, error) {
	if reply.failure() == nil {
		if err := checkModel(c.Fingerprint, reply.Result.GetModel().GetFingerprint()); err != nil {
			return Outcome{}, err
		} else if _, played := reply.Result.(*pb.TournamentResponse); played {
			return Outcome{}, status.Error(codes.FailedPrecondition, "the thresholds were certified for decide, not for tournament")
		}
	}
	return onQuestion(c.Question, reply, func(answer *pb.Answer) (Route, string, error) {
		if c.Certificate.MinConfidence == nil {
			return Review, "no threshold is certified", nil
		}
		route, rule, err := Confident{Question: c.Question, AtLeast: *c.Certificate.MinConfidence}.judge(answer)
		return route, rule + " (certified)", err
	})
}

// Unsure gives the tags, given or not, that their own certificates do not cover.
func (c Certified) Unsure(answer *pb.Answer) (keys []string) {
	for _, tag := range parts(answer) {
		if least := c.Certificate.Tags[tag.key].MinConfidence; least == nil || !(tag.confidence >= *least) {
			keys = append(keys, tag.key)
		}
	}
	return keys
}

// LoadThresholds reads the file that `juece thresholds` writes, and gives its policies by question. The request's
// questions and orders must be those that the file was made for. Each result's fingerprint is checked as it is
// routed; pass the server's, in place of "", to learn of a mismatch at once.
func LoadThresholds(path string, request *pb.DecideRequest, fingerprint string) (map[string]Certified, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := parse(bytes.TrimPrefix(content, []byte("\ufeff")))
	if err != nil {
		return nil, invalid("%s %v", path, err)
	}
	if err := checkModel(file.fingerprint, fingerprint); fingerprint != "" && err != nil {
		return nil, err
	}
	orders := uint32(1)
	if request.Orders != nil {
		orders = *request.Orders
	}
	if orders != file.orders {
		return nil, refusal("with orders=%d, not %d", file.orders, orders)
	}
	asked, policies := map[string]ask{}, map[string]Certified{}
	for _, question := range request.Questions {
		asked[question.GetName()] = asAsk(question)
	}
	for _, then := range file.entries {
		const changed = "before the %s of question %q changed"
		switch now, ok := asked[then.name]; {
		case !ok:
			return nil, refusal("for question %q, which is not among the request's", then.name)
		case now.kind != then.kind:
			return nil, refusal(changed, "type", then.name)
		case now.instructions != then.instructions:
			return nil, refusal(changed, "instructions", then.name)
		case !reflect.DeepEqual(now.options, then.options):
			return nil, refusal(changed, "options", then.name)
		case !reflect.DeepEqual(now.thresholds, then.thresholds):
			return nil, refusal(changed, "thresholds", then.name)
		}
		policies[then.name] = Certified{then.name, then.Certificate, file.fingerprint}
	}
	return policies, nil
}

type thresholds struct {
	fingerprint string
	orders      uint32
	entries     []entry
}

type entry struct {
	name string
	ask
	Certificate
}

// An object is read field by field, since a struct would take a missing threshold for 0 and accept everything.
type object map[string]json.RawMessage

func (o object) read(key string, into any) error {
	raw, ok := o[key]
	if _, nullable := into.(**float64); !ok || (string(raw) == "null" && !nullable) {
		return fmt.Errorf("%s is missing", key)
	} else if err := json.Unmarshal(raw, into); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func parse(content []byte) (file thresholds, err error) {
	var document object
	var syntax *json.SyntaxError
	var kind, model string
	var number float64
	var questions []object
	if err := json.Unmarshal(content, &document); errors.As(err, &syntax) {
		return file, fmt.Errorf("is not valid JSON: %w", err)
	} else if document.read("format", &kind) != nil || kind != format {
		return file, errors.New("was not written by `juece thresholds`")
	} else if document.read("version", &number) != nil || number != version {
		return file, fmt.Errorf("has version %s; this Juece reads version %d", document["version"], version)
	}
	err = firstOf(
		document.read("questions", &questions), document.read("model", &model),
		document.read("fingerprint", &file.fingerprint), document.read("orders", &file.orders),
	)
	names := map[string]bool{}
	for _, question := range questions {
		read, failure := parseEntry(question)
		file.entries, names[read.name], err = append(file.entries, read), true, firstOf(err, failure)
	}
	if err == nil && (len(names) == 0 || len(names) < len(questions)) {
		err = errors.New("it needs one or more questions, with different names")
	}
	if err != nil {
		return file, fmt.Errorf("is damaged: %s", status.Convert(err).Message())
	}
	return file, nil
}

func parseEntry(o object) (e entry, err error) {
	e.Certificate, err = parseCertificate(o)
	err = firstOf(
		err, o.read("name", &e.name), o.read("type", &e.kind),
		o.read("instructions", &e.instructions), o.read("options", &e.options),
	)
	var tags map[string]object
	var thresholds [][2]any
	if e.thresholds, e.Tags = map[string]float64{}, map[string]Certificate{}; e.kind == "tags" {
		err = firstOf(err, o.read("tags", &tags))
		if o["thresholds"] != nil {
			err = firstOf(err, o.read("thresholds", &thresholds))
		}
	}
	for _, pair := range thresholds {
		key, isText := pair[0].(string)
		cut, isNumber := pair[1].(float64)
		if e.thresholds[key] = cut; !isText || !isNumber {
			return e, errors.New("a threshold must be a key and a number")
		}
	}
	for _, option := range e.options {
		if len(option) != 2 {
			return e, errors.New("an option must be a key and a description")
		} else if e.kind == "tags" && err == nil {
			e.Tags[option[0]], err = parseCertificate(tags[option[0]])
		}
	}
	return e, err
}

func parseCertificate(o object) (c Certificate, err error) {
	err = firstOf(
		o.read("min_confidence", &c.MinConfidence), o.read("max_error", &c.MaxError), o.read("level", &c.Level),
		o.read("rows", &c.Rows), o.read("accepted", &c.Accepted), o.read("wrong", &c.Wrong),
	)
	if c.MinConfidence != nil {
		err = firstOf(err, checkShare(*c.MinConfidence, "min_confidence"))
	}
	return c, firstOf(err, checkShare(c.MaxError, "max_error"), checkShare(c.Level, "level"))
}

func checkModel(certified, serving string) error {
	if serving != certified {
		return refusal("for the model with fingerprint %q, not %q", certified, serving)
	}
	return nil
}

func refusal(difference string, values ...any) error {
	message := "the thresholds were certified " + difference + "; run `juece thresholds` again"
	return status.Errorf(codes.FailedPrecondition, message, values...)
}

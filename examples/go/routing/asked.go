package routing

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	pb "juece/juecev1"
)

const no, yes = "否", "是" // stand for a noul's absent criteria

var (
	token   = regexp.MustCompile(`"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*|\s+`)
	escaped = regexp.MustCompile(`["\\\x00-\x1f]`)
)

// An ask is a question as the model reads it, which is how a threshold file holds it.
type ask struct {
	kind, instructions string
	options            [][]string         // each a key and a description
	thresholds         map[string]float64 // of the tags that the caller gave one
}

func asAsk(question *pb.Question) (found ask) {
	if strings.TrimSpace(question.GetInstructions().GetJson()) != "null" {
		found.instructions = shown(question.GetInstructions(), "")
	}
	found.thresholds = map[string]float64{}
	add := func(key, description string) { found.options = append(found.options, []string{key, description}) }
	switch kind := question.GetKind().(type) {
	case *pb.Question_Noul:
		found.kind = "noul"
		add("false", shown(kind.Noul.GetFalseDescription(), no))
		add("true", shown(kind.Noul.GetTrueDescription(), yes))
	case *pb.Question_Choice:
		found.kind = "choice"
		for _, option := range kind.Choice.GetOptions() {
			add(option.GetKey(), shown(option.GetDescription(), ""))
		}
	case *pb.Question_Tags:
		found.kind = "tags"
		for _, option := range kind.Tags.GetOptions() {
			add(option.GetKey(), shown(option.GetDescription(), ""))
		}
		for _, threshold := range kind.Tags.GetThresholds() {
			found.thresholds[threshold.GetKey()] = threshold.GetProbability()
		}
	case *pb.Question_Score:
		found.kind = "score"
		for index, level := range kind.Score.GetLevels() {
			add(strconv.Itoa(index), shown(level, ""))
		}
		for _, level := range kind.Score.GetValuedLevels() {
			add(whole(strings.TrimSuffix(floatText(level.GetValue()), ".0")), shown(level.GetDescription(), ""))
		}
	}
	return found
}

// shown writes JSON anew, as the server does. It goes token by token, as parsing would reorder keys.
func shown(value *pb.Value, absent string) string {
	if value.GetKind() == nil {
		return absent
	}
	document, text := strings.TrimSpace(value.GetJson()), value.GetText()
	if document == "" || (document[0] == '"' && json.Unmarshal([]byte(document), &text) == nil) {
		return text
	}
	return token.ReplaceAllStringFunc(document, func(part string) string {
		if part[0] == '"' && json.Unmarshal([]byte(part), &text) == nil {
			return `"` + escaped.ReplaceAllStringFunc(text, escape) + `"`
		}
		if number, err := strconv.ParseFloat(part, 64); err == nil && strings.ContainsAny(part, ".eE") {
			return floatText(number)
		}
		return whole(strings.TrimSpace(part))
	})
}

func escape(char string) string {
	if index := strings.Index("\"\\\b\f\n\r\t", char); index >= 0 {
		return `\` + `"\bfnrt`[index:index+1]
	}
	return fmt.Sprintf(`\u%04x`, char[0])
}

// floatText writes a number as Python does.
func floatText(number float64) string {
	if size := math.Abs(number); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(number, 'e', -1, 64)
	} else if size == math.Trunc(size) {
		return strconv.FormatFloat(number, 'f', 1, 64)
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

// whole drops the sign that an integer zero cannot have.
func whole(number string) string {
	if number == "-0" {
		return "0"
	}
	return number
}

// A Juece client in Go. It triages support messages and prints one line of JSON for each.
//
//	go run . "我的订单还没到"     one unary call
//	go run . < messages.txt     a stream, with one message on each line
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	pb "juece/juecev1"
)

var (
	target  = flag.String("target", "localhost:50051", "the server's gRPC address")
	model   = flag.String("model", "", "which of the server's models to ask, if not its default")
	useTLS  = flag.Bool("tls", false, "use TLS, which any server but a local one needs")
	timeout = flag.Duration("timeout", 30*time.Second, "for a call over all its tries, or for a lost stream to come back")
	spans   = flag.Bool("spans", true, "also find names and places, which needs a model with a span head")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	connection, err := dial(*target, *useTLS)
	if err != nil {
		return err
	}
	defer connection.Close()
	client, ctx := pb.NewDecisionServiceClient(connection), context.Background()
	if key := strings.TrimSpace(os.Getenv("JUECE_API_KEY")); key != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+key)
	}
	if flag.NArg() > 0 {
		return triageOne(ctx, client, strings.Join(flag.Args(), " "))
	}
	return triageLines(ctx, client, os.Stdin)
}

func triageOne(ctx context.Context, client pb.DecisionServiceClient, message string) error {
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	var replicas search
	for {
		result, err := client.Decide(ctx, request(message)) // the service config retries a passing failure
		if err == nil {
			err = checkModel(*model, result.GetModel())
		}
		if err == nil {
			return show(summarise(message, result))
		}
		if !replicas.goesOn(err) {
			return err
		}
	}
}

func triageLines(ctx context.Context, client pb.DecisionServiceClient, input io.Reader) error {
	requests := make(chan *pb.DecideRequest)
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, 16*maxMessageBytes)
	go func() {
		defer close(requests)
		for lines.Scan() {
			requests <- request(strings.TrimPrefix(lines.Text(), "\ufeff"))
		}
	}()
	failed := 0
	err := decideAll(ctx, client, requests, *timeout, func(item outcome) error {
		// The error comes first. Getters read a missing result as zeros, which would pass for "not urgent".
		if item.err != nil {
			failed++
			return show(map[string]string{"error": item.err.Error()})
		}
		return show(summarise(item.request.GetState().GetText(), item.result))
	})
	switch {
	case err != nil:
		return err
	case lines.Err() != nil:
		return lines.Err()
	case failed > 0:
		return fmt.Errorf("failed lines: %d", failed)
	}
	return nil
}

func request(message string) *pb.DecideRequest {
	departments := &pb.Choice{Options: []*pb.Option{
		{Key: "shipping", Description: text("物流配送")},
		{Key: "billing", Description: text("付款退款")},
		{Key: "other", Description: text("其他问题")},
	}}
	request := &pb.DecideRequest{
		State: text(message),
		Model: *model,
		Questions: []*pb.Question{
			{Name: "department", Instructions: text("该由哪个部门处理？"), Kind: &pb.Question_Choice{Choice: departments}},
			{Name: "urgent", Instructions: text("是否紧急？"), Kind: &pb.Question_Noul{Noul: &pb.Noul{}}},
		},
	}
	if *spans {
		request.Types = []*pb.EntityType{{Name: "人名", Description: "人的姓名"}, {Name: "地点", Description: "城市或地址"}}
	}
	return request
}

func text(s string) *pb.Value {
	return &pb.Value{Kind: &pb.Value_Text{Text: s}}
}

type summary struct {
	Department string  `json:"department"`
	Confidence float64 `json:"confidence"`
	Urgent     float64 `json:"urgent"`
	Spans      []span  `json:"spans"`
}

// Start and End count bytes, so Text is message[Start:End].
type span struct {
	Label string `json:"label"`
	Text  string `json:"text"`
	Start int    `json:"start"`
	End   int    `json:"end"`
}

func summarise(message string, result *pb.DecideResponse) summary {
	var indexes []int // of each code point, which is what the server counts
	for index := range message {
		indexes = append(indexes, index)
	}
	indexes = append(indexes, len(message))
	found := []span{}
	for _, entity := range result.Entities {
		start, end := indexes[entity.Start], indexes[entity.End]
		found = append(found, span{entity.Label, message[start:end], start, end})
	}
	department, urgent := result.Answers[0], result.Answers[1] // in the order of the questions
	return summary{department.GetChoice(), department.Confidence, urgent.GetNoul(), found}
}

func show(value any) error {
	return json.NewEncoder(os.Stdout).Encode(value)
}

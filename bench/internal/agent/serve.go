package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
)

// Serve is the agent's end of the protocol. It starts an agent and runs what in
// asks for. The end of in, or of ctx, stops whatever is going on.
func Serve(ctx context.Context, in io.Reader, out io.Writer, start func(context.Context) (Agent, error)) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	requests := make(chan message)
	go func() {
		defer stop()
		for lines := json.NewDecoder(in); ; {
			var request message
			if lines.Decode(&request) != nil {
				return
			}
			select {
			case requests <- request:
			case <-ctx.Done():
				return
			}
		}
	}()

	say := json.NewEncoder(out).Encode
	a, err := start(ctx)
	if err != nil {
		return errors.Join(err, say(message{Type: "error", Error: err.Error()}))
	}
	defer func() { err = errors.Join(err, a.Close()) }()
	for reply := (message{Type: "ready", Protocol: protocolVersion, Info: a.Info()}); ; {
		if err := say(reply); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case request := <-requests:
			reply = answer(ctx, a, request, func(done float64) { _ = say(message{Type: "progress", Done: done}) })
		}
	}
}

func answer(ctx context.Context, a Agent, request message, progress func(float64)) message {
	if request.Type != "run" || request.Spec == nil {
		return message{Type: "error", Error: "expected a run with a spec"}
	}
	outcome, err := a.Run(ctx, *request.Spec, progress)
	if err != nil {
		return message{Type: "error", Error: err.Error()}
	}
	return message{Type: "result", Outcome: outcome}
}

package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/raftwood/raftwood/admin"
)

// drawQueueSetting says who gave the value, unless the queue began with it.
func drawQueueSetting(t table, name string, s admin.QueueSetting) {
	switch {
	case s.Operator != nil && s.Worker != nil:
		t.row(name, s.Value, "set by an operator, over the workers' "+*s.Worker)
	case s.Operator != nil:
		t.row(name, s.Value, "set by an operator")
	case s.Worker != nil:
		t.row(name, s.Value, "set by the workers")
	default:
		t.row(name, s.Value)
	}
}

// explainAltered says how the settings just altered stand with the workers' code. Each edit is NAME
// or NAME=VALUE. It says nothing to a user who may not read them.
func explainAltered(ctx context.Context, out io.Writer, a *admin.Client, queue string, edits []string) {
	settings, _ := a.QueueSettings(ctx, queue)
	for _, edit := range edits {
		name, _, set := strings.Cut(edit, "=")
		name = strings.TrimSpace(name)
		switch s := settings[name]; {
		case s.Operator != nil && s.Worker != nil:
			fmt.Fprintf(out, "%s overrides the workers' %q until you --reset it\n", name, *s.Worker)
		case s.Source == "worker":
			fmt.Fprintf(out, "%s is %q, as set by the workers\n", name, s.Value)
		case s.Source == "initial" && !set:
			fmt.Fprintf(out, "%s is %q, as the queue began; another --reset gives the default\n", name, s.Value)
		}
	}
}

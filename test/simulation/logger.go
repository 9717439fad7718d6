package simulation

import (
	"context"
	"log/slog"
	"slices"
)

// logHandler adds a process's log to the trace for as long as the process is alive. The
// log is also where each won election shows, and any other milestone of a group.
type logHandler struct {
	process *process
	attrs   []slog.Attr
}

func (h logHandler) Enabled(context.Context, slog.Level) bool { return h.process.isAlive() }
func (h logHandler) WithGroup(string) slog.Handler            { return h }

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	p, attrs := h.process, slices.Clip(h.attrs)
	r.Attrs(func(a slog.Attr) bool { attrs = append(attrs, a); return true })
	p.history.trace.add("    broker %d %v: %s %v", p.id, r.Level, r.Message, attrs)
	var e election
	var soleVoter bool
	for _, a := range attrs {
		switch a.Key {
		case "group":
			e.group = a.Value.String()
		case "term":
			e.term = a.Value.Uint64()
		case "voters":
			soleVoter = a.Value.Equal(slog.IntValue(1))
		}
	}
	if e.group != "" {
		select {
		case p.history.milestones <- p.broker:
		default:
		}
	}
	// A sole voter wins before it has stored its term. It may forget the win if nothing has come
	// of it, so checkLeader judges it once it serves.
	if m := &p.history.model; r.Message == "elected" && !soleVoter {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.checkElected(e, p.id)
	}
	return nil
}

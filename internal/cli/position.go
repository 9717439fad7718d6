package cli

import (
	"time"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// position is a flag's value that is a place in each partition of a topic.
type position struct{ inspect.Position }

func (p *position) String() string { return p.Text }
func (p *position) Type() string   { return "POSITION" }

func (p *position) Set(text string) (err error) {
	p.Position, err = inspect.ParsePosition(text, time.Now())
	return err
}

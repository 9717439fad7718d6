package wire

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Meter hears of each request once its answer is known, and of the time since
// it was read. answer is a kmsg.Response or a handler's own Body. For a request
// that gets neither, it is the error that closes the connection, or nil.
// A Meter must be quick, and keep nothing that it is given.
type Meter func(request kmsg.Request, answer any, took time.Duration)

// Measure reports every request to meter.
func (m *Mux) Measure(meter Meter) { m.meter = meter }

// Connections returns the number of open connections.
func (s *Server) Connections() int { return int(s.connections.Load()) }

func (c *conn) measure(done *call, answer any) {
	if meter := c.server.mux.Load().meter; meter != nil {
		if m, ok := answer.(message); ok {
			answer = m.response
		}
		meter(done.request, answer, done.age.elapsed())
	}
}

func (o Outcome) answer() any {
	if o.Response != nil {
		return o.Response
	}
	return o.Err
}

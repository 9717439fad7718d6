package cli

import (
	"bufio"
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
)

// recordBody is a recordjson.Record without topic and partition. Key and Value come from inspect.Lossless.
type recordBody struct {
	Offset  int64          `json:"offset"`
	Time    string         `json:"time"`
	Key     any            `json:"key"`
	Value   any            `json:"value"`
	Headers []recordHeader `json:"headers"`
}

type recordHeader struct {
	Key   name `json:"key"`
	Value any  `json:"value"`
}

func formatTime(t time.Time) string { return t.UTC().Format(recordjson.TimeLayout) }

func newRecordBody(r consumer.Record) recordBody {
	body := recordBody{r.Offset, formatTime(r.Time), inspect.Lossless(r.Key), inspect.Lossless(r.Value), []recordHeader{}}
	for _, h := range r.Headers {
		body.Headers = append(body.Headers, recordHeader{name(h.Key), inspect.Lossless(h.Value)})
	}
	return body
}

// recordPrinter writes a line for each record.
type recordPrinter struct {
	out       *bufio.Writer // which keeps its first error for Flush
	json      bool
	separator separator // if set, keys are printed
	escape    bool
}

func (p recordPrinter) print(r consumer.Record) error {
	if p.json {
		return writeJSON(p.out, recordjson.Record(r), "")
	}
	if p.separator != "" {
		p.field(r.Key)
		_, _ = p.out.WriteString(string(p.separator))
	}
	p.field(r.Value)
	return p.out.WriteByte('\n')
}

func (p recordPrinter) field(b []byte) {
	if p.escape {
		b = []byte(printable(string(b)))
	}
	_, _ = p.out.Write(b)
}

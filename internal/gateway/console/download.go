package console

import (
	"bytes"
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
)

const (
	// maxDownloads is how many whole records all users hold at once, however slowly they read them.
	maxDownloads = 4
	downloadWait = 2 * time.Second // for one of those to end
)

// A download is an answer that is not JSON. No browser shows it as a page, whatever it holds.
type download struct {
	content []byte
	sent    func()
}

func (d download) send(w http.ResponseWriter) {
	defer d.sent()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	w.Header().Set("Content-Length", strconv.Itoa(len(d.content)))
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(d.content)
}

// downloadRecord answers with a record's key, its value, or all of it as `consume --json` prints it.
func (c *Console) downloadRecord(ctx context.Context, as call) (any, error) {
	part := as.param("part")
	if part != "key" && part != "value" && part != "record" {
		return nil, invalid("the part must be key, value or record")
	}
	waiting, cancel := context.WithTimeout(ctx, downloadWait)
	defer cancel()
	if err := c.downloads.Acquire(waiting, 1); err != nil {
		return nil, refuse(http.StatusTooManyRequests, "%d other downloads are under way; try again", maxDownloads)
	}
	d := download{sent: func() { c.downloads.Release(1) }}
	err := c.readRecord(ctx, as, func(partition int32, r batch.Record) {
		switch part {
		case "key":
			d.content = bytes.Clone(r.Key)
		case "value":
			d.content = bytes.Clone(r.Value)
		default:
			d.content = append(envelope(as.param("topic"), partition, r).Append(nil), '\n')
		}
	})
	if err == nil && d.content == nil {
		err = refuse(http.StatusNotFound, "the record's %s is null", part)
	}
	if err != nil {
		d.sent()
		return nil, err
	}
	return d, nil
}

// envelope borrows r's bytes.
func envelope(topic string, partition int32, r batch.Record) recordjson.Record {
	whole := recordjson.Record{Topic: topic, Partition: partition, Offset: r.Offset, Time: time.UnixMilli(r.Time), Key: r.Key, Value: r.Value}
	for name, value := range r.Headers() {
		whole.Headers = append(whole.Headers, recordjson.Header{Key: string(name), Value: value})
	}
	return whole
}

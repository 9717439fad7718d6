package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// dumper streams its lines, since a log can be far larger than memory.
type dumper struct {
	out     *bufio.Writer // which keeps its first error for Flush
	json    bool
	records bool
	logs    *replication.StoppedLogs
}

type entryReport struct {
	Log      name         `json:"log"`
	Index    uint64       `json:"index"`
	Term     uint64       `json:"term"`
	Kind     string       `json:"kind"`
	Appended string       `json:"appended"`
	Bytes    int          `json:"bytes"`
	Batch    *batchReport `json:"batch,omitempty"`
}

type batchReport struct {
	First    int64  `json:"first"`
	Last     int64  `json:"last"`
	Records  int32  `json:"records"`
	Codec    string `json:"codec"`
	Producer int64  `json:"producer"`
	Epoch    int16  `json:"producer_epoch"`
	Sequence int32  `json:"sequence"`
}

func logDump() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "dump DIR",
		Short:             "Print a line for each entry, and fail if a log is damaged",
		Long:              "Print a line for each entry, and fail if a log is damaged. A log's last entries\nmay never have been committed.\n" + logDirHelp,
		ValidArgsFunction: completeFolders,
	}
	var d dumper
	cmd.Flags().BoolVar(&d.records, "records", false, "print each batch's records too")
	cmd.Flags().BoolVar(&d.json, "json", false, "print each line as a JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		dirs, err := findLogs(args[0])
		if err != nil {
			return err
		}
		d.out, d.logs = bufio.NewWriter(cmd.OutOrStdout()), new(replication.StoppedLogs)
		defer func() { err = errors.Join(err, d.logs.Close()) }()
		var faults []error
		for _, dir := range dirs {
			if err := d.dump(cmd.Context(), dir); err != nil {
				faults = append(faults, err)
			}
			if err := d.out.Flush(); err != nil {
				return err
			}
			if cmd.Context().Err() != nil {
				return errInterrupted
			}
		}
		return summarizeLogErrors(faults, len(dirs))
	}
	return cmd
}

func (d dumper) dump(ctx context.Context, dir string) error {
	l, err := d.logs.Open(dir)
	if err != nil {
		return err
	}
	defer l.Close()
	bounds := l.Bounds()
	if !d.json {
		fmt.Fprintf(d.out, "log %s start=%d end=%d bytes=%d\n", printable(dir), bounds.FirstOffset, bounds.NextOffset, bounds.Bytes)
	}
	var view log.View
	defer view.Release()
	for next := bounds.FirstIndex; ctx.Err() == nil; next = view.Entries[0].Index + 1 {
		// One at a time: a read that meets damage returns nothing, not even the good entries before it.
		if err := l.ReadIndex(&view, next, bounds.NextIndex, 0); err != nil || len(view.Entries) == 0 {
			return err
		}
		if err := d.entry(dir, view.Entries[0]); err != nil {
			return fmt.Errorf("%s: entry %d: %w", dir, view.Entries[0].Index, err)
		}
	}
	return ctx.Err()
}

func (d dumper) entry(dir string, e log.Entry) error {
	report := entryReport{name(dir), e.Index, e.Term, "raft", formatTime(time.Unix(0, e.AppendedAt)), len(e.Data), nil}
	if e.Kind == replication.KindProposal {
		report.Kind = "command"
	}
	if e.Count == 0 {
		return d.line(report)
	}
	b, err := batch.Parse(e.Data)
	if err != nil {
		return err
	}
	producer := b.Producer()
	report.Kind = "batch"
	report.Batch = &batchReport{b.BaseOffset(), b.LastOffset(), b.Count(), b.Codec().String(), producer.ID, producer.Epoch, producer.Sequence}
	if err := d.line(report); err != nil || !d.records {
		return err
	}
	var writeErr error
	err = b.Each(func(r batch.Record) bool {
		writeErr = d.record(r)
		return writeErr == nil
	})
	return errors.Join(err, writeErr)
}

func (d dumper) line(r entryReport) error {
	if d.json {
		return writeJSON(d.out, r, "")
	}
	fmt.Fprintf(d.out, "  %s index=%d term=%d appended=%s bytes=%d", r.Kind, r.Index, r.Term, r.Appended, r.Bytes)
	if b := r.Batch; b != nil {
		fmt.Fprintf(d.out, " offsets=%d-%d records=%d codec=%s", b.First, b.Last, b.Records, b.Codec)
		if b.Producer >= 0 {
			fmt.Fprintf(d.out, " producer=%d/%d sequence=%d", b.Producer, b.Epoch, b.Sequence)
		}
	}
	return d.out.WriteByte('\n')
}

func (d dumper) record(stored batch.Record) error {
	r := consumer.Record{Offset: stored.Offset, Time: time.UnixMilli(stored.Time), Key: stored.Key, Value: stored.Value}
	for key, value := range stored.Headers() {
		r.Headers = append(r.Headers, consumer.Header{Key: string(key), Value: value})
	}
	if d.json {
		return writeJSON(d.out, newRecordBody(r), "")
	}
	fmt.Fprintf(d.out, "    record offset=%d time=%s key=%s value=%s", r.Offset, formatTime(r.Time), quoted(r.Key), quoted(r.Value))
	for _, h := range r.Headers {
		fmt.Fprintf(d.out, " header=%s:%s", strconv.QuoteToGraphic(h.Key), quoted(h.Value))
	}
	return d.out.WriteByte('\n')
}

func quoted(b []byte) string {
	if b == nil {
		return "null"
	}
	return strconv.QuoteToGraphic(string(b))
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/delaymsg"
)

// dueLayout keeps the milliseconds, by which records are ordered.
const dueLayout = "2006-01-02T15:04:05.000Z07:00"

func dueText(ms int64) string {
	if ms == 0 {
		return ""
	}
	return time.UnixMilli(ms).UTC().Format(dueLayout)
}

// place is where a record stands in a listing.
type place struct {
	due       int64
	partition int32
	offset    int64
}

func (p place) String() string { return fmt.Sprintf("%d:%d:%d", p.due, p.partition, p.offset) }

func parsePlace(text string) (p place, ok bool) {
	due, id, _ := strings.Cut(strings.TrimSpace(text), ":")
	p.partition, p.offset, ok = parseDelayID(id)
	var err error
	p.due, err = strconv.ParseInt(due, 10, 64)
	return p, ok && err == nil
}

// query asks one partition for what follows p.
func (p place) query(partition int32, limit int) *delaymsg.ListQuery {
	q := &delaymsg.ListQuery{AfterDue: p.due, AfterOffset: p.offset, Limit: limit}
	if partition < p.partition {
		q.AfterOffset = math.MaxInt64
	} else if partition > p.partition {
		q.AfterOffset = -1
	}
	return q
}

type pendingReport struct {
	place
	key        []byte
	ID         string `json:"id"`
	Due        string `json:"due"`
	Key        any    `json:"key"`
	ValueBytes int    `json:"valueBytes"`
}

type pendingPage struct {
	Records []pendingReport `json:"records"`
	Next    string          `json:"next,omitempty"`
}

func delayList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list TOPIC",
		Aliases:           []string{"ls"},
		Short:             "List pending records by due time, a page at a time",
		Args:              operands,
		ValidArgsFunction: r.complete(topicNames),
	}
	const maxCount = delaymsg.MaxListed - 1 // one more shows whether a page follows
	count := cmd.Flags().IntP("count", "n", 100, fmt.Sprint("records in a page, up to ", maxCount))
	token := cmd.Flags().String("after", "", "go on from the `TOKEN` that ended the last page")
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		after, ok := parsePlace(*token)
		if !ok && *token != "" {
			return fmt.Errorf("--after: %q is not the token of a page", *token)
		}
		if *count < 1 || *count > maxCount {
			return fmt.Errorf("--count must be from 1 to %d", maxCount)
		}
		return r.withStaging(cmd.Context(), args[0], func(ctx context.Context, s staging) error {
			records, err := s.list(ctx, after, *count+1)
			if err != nil {
				return err
			}
			page := pendingPage{Records: records}
			if len(records) > *count {
				page = pendingPage{records[:*count], records[*count-1].String()}
			}
			return show(page, func(t table) {
				t.row("ID", "DUE", "IN", "BYTES", "KEY")
				for _, p := range page.Records {
					t.row(p.ID, p.Due, time.Until(time.UnixMilli(p.due)).Round(time.Second), p.ValueBytes, string(p.key))
				}
				if page.Next != "" {
					t.row()
					t.row("More with --after " + page.Next)
				}
			})
		})
	}
	return cmd
}

// list merges the first records of every partition.
func (s staging) list(ctx context.Context, after place, limit int) ([]pendingReport, error) {
	var mu sync.Mutex
	records := []pendingReport{}
	err := s.each(ctx, func(ctx context.Context, partition int32) error {
		resp, err := s.ask(ctx, partition, after.query(partition, limit))
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, p := range resp.Pending {
			records = append(records, pendingReport{
				place: place{p.Due, partition, p.Offset}, key: p.Key,
				ID: fmt.Sprintf("%d:%d", partition, p.Offset), Due: dueText(p.Due), Key: lossless(p.Key), ValueBytes: p.ValueBytes,
			})
		}
		slices.SortFunc(records, func(a, b pendingReport) int {
			return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.partition, b.partition), cmp.Compare(a.offset, b.offset))
		})
		records = records[:min(len(records), limit)]
		return nil
	})
	return records, err
}

type delayReport struct {
	Partition int32  `json:"partition"`
	Pending   int64  `json:"pending"`
	Overdue   int64  `json:"overdue"`
	Released  int64  `json:"released"`
	Cancelled int64  `json:"cancelled"`
	NextDue   string `json:"nextDue,omitempty"`
}

func delayStats(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stats TOPIC",
		Short:             "Count pending, released and cancelled records",
		Args:              operands,
		ValidArgsFunction: r.complete(topicNames),
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.withStaging(cmd.Context(), args[0], func(ctx context.Context, s staging) error {
			reports := make([]delayReport, len(s.partitions))
			err := s.each(ctx, func(ctx context.Context, partition int32) error {
				resp, err := s.ask(ctx, partition, nil)
				if err == nil {
					n := resp.Stats
					reports[partition] = delayReport{partition, n.Pending, n.Overdue, n.Released, n.Cancelled, dueText(n.NextDue)}
				}
				return err
			})
			if err != nil {
				return err
			}
			return show(reports, func(t table) { drawDelays(t, reports) })
		})
	}
	return cmd
}

func drawDelays(t table, reports []delayReport) {
	t.row("PARTITION", "PENDING", "OVERDUE", "RELEASED", "CANCELLED", "NEXT DUE")
	var all delayReport
	for _, p := range reports {
		t.row(p.Partition, p.Pending, p.Overdue, p.Released, p.Cancelled, p.NextDue)
		all.Pending, all.Overdue = all.Pending+p.Pending, all.Overdue+p.Overdue
		all.Released, all.Cancelled = all.Released+p.Released, all.Cancelled+p.Cancelled
		if all.NextDue == "" || p.NextDue != "" && p.NextDue < all.NextDue {
			all.NextDue = p.NextDue
		}
	}
	t.row("all", all.Pending, all.Overdue, all.Released, all.Cancelled, all.NextDue)
}

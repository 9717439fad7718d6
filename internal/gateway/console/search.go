package console

import (
	"context"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/client/search"
	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// searchStep is how long one request scans. A search is a series of requests, so the server
// keeps nothing of it, and it stops as soon as the page no longer asks.
const searchStep = 400 * time.Millisecond

// terms are a search.Query as the form gives it.
type terms struct {
	Key     *string
	Headers []string
	Text    string
}

func (t terms) compile() (search.Matcher, error) {
	q := search.Query{Headers: t.Headers, Text: t.Text}
	if t.Key != nil {
		q.Key = []byte(*t.Key)
	}
	m, err := q.Compile()
	if err != nil {
		return m, invalid("%v", err)
	}
	return m, nil
}

// search scans the stretches from their low ends for one step, or until it has a page of
// matches. It returns those, and what is left. The partitions take turns of one fetch.
func (s *source) search(ctx context.Context, stretches []stretch, t terms, newestFirst bool) (matches []record, left []stretch, err error) {
	if newestFirst {
		return nil, nil, invalid("a search goes forward, so it cannot start at the end")
	}
	m, err := t.compile()
	if err != nil {
		return nil, nil, err
	}
	matches, left = []record{}, slices.Clone(stretches)
	var headers []search.Header
	for ends := time.Now().Add(searchStep); len(left) > 0; {
		turn := left[0]
		turn.from, err = s.fetch(ctx, turn.partition, turn.from, turn.below, func(r batch.Record) bool {
			headers = headers[:0]
			for name, value := range r.Headers() {
				headers = append(headers, search.Header{Key: string(name), Value: value})
			}
			if m.Match(r.Key, r.Value, headers) {
				matches = append(matches, inList.of(turn.partition, r))
			}
			return len(matches) < pageRecords && ctx.Err() == nil
		})
		if left = left[1:]; turn.from < turn.below {
			left = append(left, turn)
		}
		if err != nil || len(matches) == pageRecords || s.spent() || time.Now().After(ends) {
			break
		}
	}
	return matches, left, err
}

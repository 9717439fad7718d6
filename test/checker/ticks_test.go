package checker

import (
	"fmt"
	"maps"
	"testing"
)

func TestVerdictsOnTicks(t *testing.T) {
	for name, test := range map[string]struct {
		ticks []tick
		lost  bool
		want  []Kind
	}{
		"an outage":       {ticks: []tick{{1500, 1500}, {2500, 9000}, {9500, 9501}}},
		"twice":           {ticks: []tick{{1500, 1500}, {1500, 1700}}, want: []Kind{Duplicated}},
		"early":           {ticks: []tick{{1500, 1499}}, want: []Kind{Early}},
		"restarted":       {ticks: []tick{{1500, 1500}, {2700, 2700}}, want: []Kind{Garbled}},
		"caught up":       {ticks: []tick{{1500, 9000}, {2500, 9100}, {3500, 9200}}, want: []Kind{Duplicated}},
		"read, then gone": {ticks: []tick{{1500, 1500}}, lost: true, want: []Kind{Lost}},
	} {
		t.Run(name, func(t *testing.T) {
			w := Ticks{ledger: newLedger("t", 0, Cleaning{}), seen: map[int64]tick{}}
			for offset, one := range test.ticks {
				w.see(record{offset: int64(offset), time: one.releasedAt, headers: map[string]string{"x-due-at": fmt.Sprint(one.due)}})
			}
			if w.final = maps.Clone(w.seen); test.lost {
				clear(w.final)
			}
			expect(t, w.Judge(), test.want...)
		})
	}
}

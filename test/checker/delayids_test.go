package checker

import "testing"

func TestVerdictsOnDelayIDs(t *testing.T) {
	for name, test := range map[string]struct {
		kinds   []changeKind // of one id, at the staging offsets from 0
		pending map[int64]string
		want    []Kind
	}{
		"replaced":          {[]changeKind{dueNextYear, dueNextYear}, map[int64]string{1: "a"}, nil},
		"cancelled":         {[]changeKind{dueNextYear, cancelByID}, map[int64]string{}, nil},
		"both are pending":  {[]changeKind{dueNextYear, dueNextYear}, map[int64]string{0: "a", 1: "a"}, []Kind{Revived}},
		"neither is":        {[]changeKind{dueNextYear, dueNextYear}, map[int64]string{}, []Kind{Lost}},
		"a cancel is lost":  {[]changeKind{dueNextYear, cancelByID}, map[int64]string{0: "a"}, []Kind{Revived}},
		"a release is lost": {[]changeKind{cancelByID, dueSoon}, map[int64]string{}, []Kind{Lost}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSchedule(newLedger("t", 0, Cleaning{}), 0)
			s.writer, s.final = newIdempotentWriter(feed{ledger: s.ledger}), &contents{}
			w := DelayIDs{staged: Staged{schedules: []*schedule{s}}, pending: test.pending}
			for _, kind := range test.kinds {
				w.changes = append(w.changes, idChange{"a", kind})
			}
			s.report(s.begin(s.writer.writer, len(test.kinds)), Acknowledged, 0)
			expect(t, w.Judge(), test.want...)
		})
	}
}

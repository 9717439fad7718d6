package delayq

import "time"

// OnRelease sets a function that is called when this replica appends records to the target, with
// their number and how long after their due time that is. Call it before Run. fn must be quick.
func (q *Queue) OnRelease(fn func(records int, late time.Duration)) { q.onRelease = fn }

// dueTimes counts the records of a batch by due time.
type dueTimes []dueCount

type dueCount struct {
	due     int64
	records int
}

func (d *dueTimes) add(due int64) {
	if last := len(*d) - 1; last >= 0 && (*d)[last].due == due {
		(*d)[last].records++
	} else {
		*d = append(*d, dueCount{due, 1})
	}
}

func (q *Queue) reportRelease(released dueTimes) {
	if q.onRelease == nil {
		return
	}
	now := q.staging.Now()
	for _, d := range released {
		q.onRelease(d.records, now.Sub(time.UnixMilli(d.due)))
	}
}

package checker

import "testing"

func TestRetriedHistories(t *testing.T) {
	const failing, deferred = fails + " 1", defers + " 2"
	last := errorOf(failing, operatorsAttempts)
	for name, c := range map[string]struct {
		job      string
		attempts []int
		letters  []string
		want     Kind
	}{
		"a death":                       {failing, []int{1, 2}, []string{last}, ""},
		"a delay that a failover lost":  {deferred, []int{1, 1}, nil, ""},
		"a delay that was not kept":     {deferred, []int{1, 2}, nil, Early},
		"the workers' limit came back":  {failing, []int{1, 2, 3}, []string{last}, Redelivered},
		"an earlier error":              {failing, []int{1, 2}, []string{errorOf(failing, 1)}, Garbled},
		"two letters":                   {failing, []int{1, 2}, []string{last, last}, Duplicated},
		"a letter for a job that waits": {deferred, []int{1}, []string{"not yet"}, Revived},
		"a job that never ran":          {deferred, nil, nil, Unavailable},
		"a job that never died":         {failing, []int{1, 2}, nil, Unavailable},
	} {
		var w Retried
		w.job(c.job).acknowledged = true
		for _, attempt := range c.attempts {
			w.observeRun(c.job, attempt)
		}
		for offset, text := range c.letters {
			w.observeLetter(int64(offset), c.job, text)
		}
		v := w.Judge()
		if err := w.unfinished(); err != nil {
			v.flag(Unavailable, "%v", err)
		}
		if c.want == "" && len(v.Anomalies) > 0 || c.want != "" && (len(v.Anomalies) != 1 || v.Count(c.want) != 1) {
			t.Errorf("%s: want %q, got %v", name, c.want, v)
		}
	}
}

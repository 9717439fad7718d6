package partition

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// validate checks a producer's batch. If the batch is idempotent and breaks only the rules of
// Settings.Admission or MaxDecompressedBytes, validate returns it together with that error as
// errUnlessRetry. The caller must still acknowledge it if it is a retry, since the original may
// have been accepted at another time or under other settings.
func (p *Partition) validate(data []byte, settings *topic.Settings) (b batch.Batch, errUnlessRetry, err error) {
	admission, now := settings.Admission, p.Now().UnixMilli()
	admission.RefuseDelays = admission.RefuseDelays && p.host.FeatureLevel() >= formats.Level2
	rules := batch.Rules{MaxBytes: settings.MaxBatchBytes, RequireKeys: settings.Compact, MaxDecompressedBytes: settings.MaxDecompressedBytes}
	if settings.LogAppendTime {
		rules.AppendTime, admission.LimitTimes = now, false
	}
	rules.Check = func(r batch.Record) error {
		if p.extension != nil {
			return p.extension.Check(r, now)
		}
		return checkRecord(&admission, r, now)
	}
	if admission.Jobs && p.host.FeatureLevel() >= formats.Level2 {
		if rules.CheckJob = checkJob; !admission.RefuseBadJobs {
			rules.CheckJob = func(batch.Record) error { return nil }
		}
	}
	b, err = batch.Validate(data, rules)
	if _, bad := errors.AsType[*batch.BadRecords](err); !bad || p.extension != nil || batch.Batch(data).Producer().ID < 0 {
		return b, nil, err
	}
	rules.Check, rules.CheckJob, rules.MaxDecompressedBytes = nil, nil, 0
	if b, other := batch.Validate(data, rules); other == nil {
		return b, err, nil
	}
	return nil, nil, err
}

func checkRecord(a *topic.Admission, r batch.Record, now int64) error {
	if a.LimitTimes && r.Time != -1 {
		// The distances are unsigned, so that no timestamp overflows them.
		if r.Time < now && uint64(now-r.Time) > uint64(a.MaxBefore) {
			return kafkaerr.New(kerr.InvalidTimestamp, "its timestamp is %d at the time %d, and message.timestamp.before.max.ms is %d", r.Time, now, a.MaxBefore)
		}
		if r.Time > now && uint64(r.Time-now) > uint64(a.MaxAfter) {
			return kafkaerr.New(kerr.InvalidTimestamp, "its timestamp is %d at the time %d, and message.timestamp.after.max.ms is %d", r.Time, now, a.MaxAfter)
		}
	}
	if !a.RefuseDelays {
		return nil
	}
	if header := misplacedDelayHeader(r); header != "" {
		return kafkaerr.New(kerr.InvalidRecord, "its header %s works only in the staging topic: send it to %s, or set delay.headers=ignore to store it as it is", header, delaymsg.Staging("TOPIC"))
	}
	return nil
}

func checkJob(r batch.Record) error {
	if _, err := routing.JobOf(r); err != nil {
		return fmt.Errorf("%w; if it is not meant for a queue, set job.headers=ignore on the topic", err)
	}
	return nil
}

// misplacedDelayHeader returns the name of a header that works only in a staging topic, if r has
// one. A record with x-due-at is exempt: it is a copy of one that has been delayed already.
func misplacedDelayHeader(r batch.Record) (found string) {
	for name, value := range r.Headers() {
		if delaymsg.Is(name, delaymsg.DueAt) {
			return ""
		}
		for _, header := range [...]string{delaymsg.Delay, delaymsg.DeliverAt, delaymsg.Cancel} {
			if !delaymsg.Is(name, header) {
				continue
			}
			if n, err := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64); err == nil && n >= 0 {
				found = header
			}
		}
		for _, header := range [...]string{delaymsg.ID, delaymsg.CancelID, delaymsg.Cron, delaymsg.Every, delaymsg.CancelSchedule} {
			if delaymsg.Is(name, header) {
				found = header
			}
		}
	}
	return found
}

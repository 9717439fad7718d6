package client

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const prepareTimeout = 30 * time.Second

var notInTopicName = regexp.MustCompile(`^_|[^A-Za-z0-9._-]`)

// forNewQueue returns the settings in which a queue made here differs from
// Kafka's defaults, which skip what is waiting and drop what fails.
func forNewQueue(queue string) map[string]string {
	return map[string]string{
		queuemsg.Start: "earliest", queuemsg.Isolation: "read_committed", queuemsg.Backoff: "1000",
		queuemsg.DeadLetters: fmt.Sprintf("%.240s.dead", notInTopicName.ReplaceAllString(queue, "-")),
	}
}

// Declaration is what a worker's code says of its queue's settings.
type Declaration struct {
	Queue    string
	Settings map[string]string // spelled as the brokers store them
	// Whole says that there are no others, so that any which workers gave before are removed.
	Whole bool
}

// PrepareQueue stores the settings given as the workers', and leaves their others as they are.
func PrepareQueue(ctx context.Context, cl *kgo.Client, queue string, given map[string]string) error {
	_, _, err := Declaration{Queue: queue, Settings: given}.Store(ctx, cl)
	return err
}

// Store makes d the workers' settings, and gives those of forNewQueue to a queue that does not exist
// yet. It writes only what differs. A lack of rights is an error only if it leaves a setting without
// the value that d needs, and no operator chose that.
//
// It returns the settings whose value in force it has replaced, although an operator may have given
// that value below feature level 2.
func (d Declaration) Store(ctx context.Context, cl *kgo.Client) (replaced []GroupSetting, denied bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	err = Retry(ctx, Transient, func() error {
		_, err := QueueMembers(ctx, cl, d.Queue)
		isNew := errors.Is(err, kerr.GroupIDNotFound)
		if err != nil && !isNew {
			return err
		}
		present, err := GroupSettings(ctx, cl, d.Queue)
		if err != nil {
			return err
		}
		defaults, edits, needed := forNewQueue(d.Queue), map[string]*string{}, ""
		replaced = nil
		for _, s := range present {
			value, wanted := d.Settings[s.Name]
			if !wanted && isNew && !s.Set {
				value, wanted = defaults[s.Name]
			}
			if s.Sourced {
				d.editSources(s, defaults, isNew, edits)
			}
			if !wanted || value == s.Value || s.Source == queuemsg.Operator {
				continue
			}
			if needed = s.Name; !s.Sourced {
				edits[s.Name] = &value
			}
			if s.Source == queuemsg.Initial && s.Value != defaults[s.Name] {
				replaced = append(replaced, s)
			}
		}
		if err = SetGroupSettings(ctx, cl, d.Queue, edits); !Denied(err) || LockedOut(err) {
			return err
		}
		if denied = true; needed != "" {
			return fmt.Errorf("cannot set %s: %w", needed, err)
		}
		return nil
	})
	return replaced, denied, err
}

// editSources adds the edits that s needs in a cluster that keeps sources apart.
func (d Declaration) editSources(s GroupSetting, defaults map[string]string, isNew bool, edits map[string]*string) {
	value, given := d.Settings[s.Name]
	stored, declared := s.From[queuemsg.Worker]
	switch {
	case given && (!declared || stored != value):
		edits[queuemsg.Worker.Name(s.Name)] = &value
	case !given && declared && d.Whole:
		edits[queuemsg.Worker.Name(s.Name)] = nil
	}
	// An initial value that equals the code's was stored by that code below level 2, and must end with it.
	initial, hasInitial := s.From[queuemsg.Initial]
	if adopted := given && !declared && hasInitial && initial == value; adopted || isNew && !hasInitial {
		if fallback, ok := defaults[s.Name]; ok {
			edits[queuemsg.Initial.Name(s.Name)] = &fallback
		} else if adopted {
			edits[queuemsg.Initial.Name(s.Name)] = nil
		}
	}
}

// Declared returns the values that workers have given to settings.
func Declared(settings []GroupSetting) map[string]string {
	declared := map[string]string{}
	for _, s := range settings {
		if value, given := s.From[queuemsg.Worker]; given {
			declared[s.Name] = value
		}
	}
	return declared
}

// DescribeQueue returns the member ids of a queue, which need not exist, and its settings if it has
// any members. It retries as Store does.
func DescribeQueue(ctx context.Context, cl *kgo.Client, queue string) (members []string, settings []GroupSetting, err error) {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	err = Retry(ctx, Transient, func() (err error) {
		if members, err = QueueMembers(ctx, cl, queue); errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		} else if err == nil && len(members) > 0 {
			settings, err = GroupSettings(ctx, cl, queue)
		}
		return err
	})
	return members, settings, err
}

// QueueMembers returns the member ids of a queue's workers.
func QueueMembers(ctx context.Context, cl *kgo.Client, queue string) (ids []string, err error) {
	coordinator, err := Coordinator(ctx, cl, queue)
	if err != nil {
		return nil, err
	}
	resp, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{queue}}).RequestWith(ctx, coordinator)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		err = Refusal(g.ErrorCode, g.ErrorMessage)
		for _, m := range g.Members {
			ids = append(ids, m.MemberID)
		}
	}
	return ids, err
}

// AskRedrive sends req once to its partition's leader, which is negative if there is none. cl needs
// the option OwnRequests.
func AskRedrive(ctx context.Context, cl *kgo.Client, leader int32, req *queuemsg.RedriveRequest) (*queuemsg.RedriveResponse, error) {
	if leader < 0 {
		return nil, kerr.LeaderNotAvailable
	}
	answer, err := cl.Broker(int(leader)).Request(ctx, req)
	if err != nil {
		return nil, err
	}
	resp := answer.(*queuemsg.RedriveResponse)
	return resp, Refusal(resp.ErrorCode, resp.ErrorMessage)
}

package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
)

// jsonGrowth is the most that consume --json prints for a byte of a batch. An empty header
// takes 2 bytes there, and 24 in JSON.
const jsonGrowth = 12

// jsonFormat reads records in the form of package recordjson.
type jsonFormat struct{ keepPartitions bool }

func (jsonFormat) unit() string { return "record" }

// check refuses a topic in which the copy would go wrong, and warns if it would lose its times.
func (f jsonFormat) check(to destination, warnings io.Writer) error {
	topic := to.template.Topic
	// It would act on the copied headers, and so start schedules and cancel records.
	if target, staging := delaymsg.Target(topic); staging {
		return fmt.Errorf("--json does not write to a staging topic; to delay the records, name %q and give --delay or --at", target)
	}
	if f.keepPartitions && len(to.topic.Partitions) == 0 {
		return fmt.Errorf("topic %q does not exist; for --keep-partitions, create it with as many partitions as the source has", topic)
	}
	if to.restamps {
		fmt.Fprintf(warnings, "raftwood: warning: topic %q has message.timestamp.type=LogAppendTime, so the records get new times\n", topic)
	}
	return nil
}

func (f jsonFormat) read(in io.Reader, to destination, send sendFunc) (int64, error) {
	text, start, err := openText(in)
	if err != nil {
		return 1, err
	}
	if _, err := checkText(start); err != nil {
		return 1, fmt.Errorf("%v; --json reads UTF-8", err) // not wrapped, since the advice for lines does not apply
	}
	rationed := &rationedReader{Reader: text, ration: jsonGrowth*to.limit + 1<<10}
	decoder := recordjson.NewDecoder(rationed)
	decoder.More = func(string, []byte) (bool, error) {
		return false, errors.New("a record has no such field; to store each line as a value, leave out --json")
	}
	for number := int64(1); ; number++ {
		rationed.renew()
		r, err := decoder.Next()
		if err == io.EOF {
			return number, nil
		} else if err != nil {
			return number, err
		}
		if _, staged := delaymsg.Target(r.Topic); staged {
			return number, fmt.Errorf("it is from the staging topic %q, which also holds records that have been delivered or cancelled, and cannot be copied", r.Topic)
		}
		m := to.template
		m.Key, m.Value, m.Time, m.Headers = r.Key, r.Value, r.Time, append(r.Headers, m.Headers...)
		if f.keepPartitions {
			if r.Partition < 0 {
				return number, errors.New(`it has no "partition" for --keep-partitions`)
			}
			if err := inspect.CheckPartition(to.topic, r.Partition); err != nil {
				return number, err
			}
			m.Partition = &r.Partition
		}
		if err := send(number, m); err != nil {
			return number, err
		}
	}
}

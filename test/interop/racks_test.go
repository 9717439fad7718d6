//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// startRacks runs brokers 1 to 3 in the racks zone-1 to zone-3.
func startRacks(t *testing.T) []string {
	peers, addrs := map[int32]string{1: proctest.ReserveAddr(t), 2: proctest.ReserveAddr(t), 3: proctest.ReserveAddr(t)}, make([]string, 3)
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	var starts errgroup.Group
	for id := range peers {
		cfg := broker.Config{ID: id, Dir: t.TempDir(), Peers: peers, Rack: fmt.Sprint("zone-", id)}
		starts.Go(func() error {
			n, err := broker.Start(ctx, cfg)
			if err == nil {
				addrs[id-1] = n.Addr()
				t.Cleanup(func() { must(t, n.Close()) })
			}
			return err
		})
	}
	must(t, starts.Wait())
	return addrs
}

// Each consumer goes to the follower in its rack, and back to the leader when the topic gets a delay.
func TestReadingFromAFollower(t *testing.T) {
	t.Parallel()
	addrs := startRacks(t)
	bootstrap, client := strings.Join(addrs, ","), brokertest.Client(t, addrs, kgo.ProducerLinger(0))
	create := func(t *testing.T, topic string) {
		created, err := (&kmsg.CreateTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{{
			Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
			ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1, 3, 2}}},
		}}}).RequestWith(t.Context(), client)
		must(t, err)
		must(t, kerr.ErrorForCode(created.Topics[0].ErrorCode))
	}
	t.Run("Java", func(t *testing.T) {
		create(t, "near")
		r, err := startLauncher(t).call("", "Rack", bootstrap)
		must(t, err)
		if r.Status != 0 {
			t.Fatal(r.Stdout, r.Stderr)
		}
	})
	// Both print the value of each record, and the broker that served it. kcat's librdkafka sends no leader epochs.
	for name, command := range map[string][]string{
		"confluent": {confluentPython(t), "testdata/rack.py", bootstrap, "confluent", "zone-2"},
		"kcat":      {"kcat", "-b", bootstrap, "-C", "-t", "kcat", "-u", "-J", "-X", "client.rack=zone-2", "-X", "auto.offset.reset=error"},
	} {
		t.Run(name, func(t *testing.T) {
			create(t, name)
			ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
			cmd := exec.CommandContext(ctx, command[0], command[1:]...)
			cmd.Stderr = t.Output()
			out, err := cmd.StdoutPipe()
			must(t, err)
			must(t, cmd.Start())
			defer func() { cancel(); _ = cmd.Wait() }()
			printed, sent := json.NewDecoder(out), 0
			readsFrom := func(broker int) {
				running := 0
				wait.For(t, fmt.Sprint("five records running from broker ", broker), func() bool {
					sent++
					must(t, client.ProduceSync(ctx, &kgo.Record{Topic: name, Value: []byte(strconv.Itoa(sent))}).FirstErr())
					var got struct {
						Broker  int
						Payload string
					}
					if must(t, printed.Decode(&got)); got.Payload != strconv.Itoa(sent) {
						t.Fatalf("got record %s, want %d", got.Payload, sent)
					}
					if running++; got.Broker != broker {
						running = 0
					}
					return running == 5
				})
			}
			readsFrom(2)
			_, err = kadm.NewClient(client).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "delay.ms", Value: new("1")}}, name)
			must(t, err)
			readsFrom(1)
		})
	}
}

package node_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// trio is brokers 0 to 2, which all have the listener "all". Only 0 and 1 have "some".
type trio struct {
	t     *testing.T
	ctx   context.Context
	dir   string
	log   *os.File
	peers map[int32]string
	nodes [3]*node.Node
}

// startTrio gives broker 2 a release of the given level.
func startTrio(t *testing.T, level formats.Level) *trio {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	c := &trio{t: t, ctx: ctx, dir: t.TempDir(), peers: map[int32]string{0: proctest.ReserveAddr(t), 1: proctest.ReserveAddr(t), 2: proctest.ReserveAddr(t)}}
	var err error
	c.log, err = os.Create(filepath.Join(c.dir, "log"))
	must(t, err)
	t.Cleanup(func() {
		for _, n := range c.nodes {
			if n != nil {
				must(t, n.Halt())
			}
		}
		c.log.Close()
	})
	var starts errgroup.Group
	starts.Go(func() error { return c.start(0, 0, "all", "some") })
	starts.Go(func() error { return c.start(1, 0, "ALL", "some") })
	starts.Go(func() error { return c.start(2, level, "all") })
	must(t, starts.Wait())
	return c
}

func (c *trio) start(id int32, level formats.Level, names ...string) error {
	var named []node.Listener
	for _, name := range names {
		named = append(named, node.Listener{Name: name, Listen: "127.0.0.1:0"})
	}
	ports, err := node.Guard{}.Bind("127.0.0.1:0", "", c.peers[id], named...)
	if err == nil {
		c.nodes[id], err = node.Start(c.ctx, node.Config{
			ID: id, Dir: filepath.Join(c.dir, strconv.Itoa(int(id))), Peers: c.peers, Rack: rackOf(id), MaxLevel: level,
			Logger: slog.New(slog.NewTextHandler(c.log, nil)),
		}, ports)
	}
	return err
}

func (c *trio) addr(id int32, listener string) string {
	if listener == "" {
		return c.nodes[id].Addr()
	}
	return c.nodes[id].ListenerAddr(listener)
}

func (c *trio) awaitLog(text string) {
	wait.For(c.t, text+" in the log", func() bool {
		logged, err := os.ReadFile(c.log.Name())
		return err == nil && strings.Contains(string(logged), text)
	})
}

// awaitBrokers waits until broker 0 lists the first count brokers on a listener, and no other.
func (c *trio) awaitBrokers(listener string, count int) {
	conn := wiretest.Dial(c.t, c.addr(0, listener))
	wait.For(c.t, "the brokers on "+listener, func() bool {
		listed := wiretest.Ask[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 12}).Brokers
		return len(listed) == count && !slices.ContainsFunc(listed, func(b kmsg.MetadataResponseBroker) bool {
			return hostPort(b.Host, b.Port) != c.addr(b.NodeID, listener)
		})
	})
}

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

func TestEveryAddressIsOfTheRequestsListener(t *testing.T) {
	c := startTrio(t, 0)
	addrs := []string{c.addr(0, "")}
	brokertest.CreateTopic(c.t, addrs, "t", 3, nil)
	var topic kadm.TopicDetail
	var partition int32 // which broker 2 leads
	wait.For(t, "broker 2 to lead", func() bool {
		topics, err := kadm.NewClient(brokertest.Client(t, addrs)).ListTopics(c.ctx, "t")
		topic = topics["t"]
		partition = int32(slices.IndexFunc(topic.Partitions.Sorted(), func(p kadm.PartitionDetail) bool { return p.Leader == 2 }))
		return err == nil && partition >= 0
	})
	var groups []string
	for i := range 100 {
		groups = append(groups, strconv.Itoa(i))
	}

	for listener, count := range map[string]int{"": 3, "all": 3, "some": 2} {
		c.awaitBrokers(listener, count)
		conn := wiretest.Dial(t, c.addr(0, listener))
		// Each of these gives what it says of broker 2.
		for name, ask := range map[string]func() (found []string){
			"DescribeCluster": func() (found []string) {
				for _, b := range wiretest.Ask[*kmsg.DescribeClusterResponse](conn, &kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1, IncludeFencedBrokers: true}).Brokers[2:] {
					found = append(found, hostPort(b.Host, b.Port))
				}
				return found
			},
			"FindCoordinator": func() (found []string) {
				for _, b := range wiretest.Ask[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: groups}).Coordinators {
					if b.NodeID == 2 {
						found = []string{hostPort(b.Host, b.Port)}
					}
				}
				return found
			},
			"DescribeConfigs": func() (found []string) {
				asked := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "2", ConfigNames: []string{"advertised.listeners"}}
				for _, s := range wiretest.Ask[*kmsg.DescribeConfigsResponse](conn, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{asked}}).Resources[0].Configs {
					found = append(found, strings.TrimPrefix(*s.Value, "PLAINTEXT://"))
				}
				return found
			},
			"Produce": func() (found []string) {
				to := kmsg.ProduceRequestTopic{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: oneRecord()}}}
				for _, b := range wiretest.Ask[*kmsg.ProduceResponse](conn, &kmsg.ProduceRequest{Version: 10, Acks: 1, Topics: []kmsg.ProduceRequestTopic{to}}).Brokers {
					found = append(found, hostPort(b.Host, b.Port))
				}
				return found
			},
			"Fetch": func() (found []string) {
				req := kmsg.NewPtrFetchRequest()
				req.Version, req.Topics = 16, []kmsg.FetchRequestTopic{{TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1}}}}
				for _, b := range wiretest.Ask[*kmsg.FetchResponse](conn, req).Brokers {
					found = append(found, hostPort(b.Host, b.Port))
				}
				return found
			},
			"ShareFetch and ShareAcknowledge": func() (found []string) {
				group, member := new("queue"), new("member")
				fetch := &kmsg.ShareFetchRequest{Version: 1, GroupID: group, MemberID: member, MaxBytes: 1, MaxRecords: 1, Topics: []kmsg.ShareFetchRequestTopic{
					{TopicID: topic.ID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: partition}}},
				}}
				for _, b := range wiretest.Ask[*kmsg.ShareFetchResponse](conn, fetch).NodeEndpoints {
					found = append(found, hostPort(b.Host, b.Port))
				}
				batches := []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{AcknowledgeTypes: []int8{1}}}
				ack := &kmsg.ShareAcknowledgeRequest{Version: 1, GroupID: group, MemberID: member, ShareSessionEpoch: -1, Topics: []kmsg.ShareAcknowledgeRequestTopic{
					{TopicID: topic.ID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{Partition: partition, AcknowledgementBatches: batches}}},
				}}
				hints := wiretest.Ask[*kmsg.ShareAcknowledgeResponse](conn, ack).NodeEndpoints
				if len(hints) != len(found) || len(hints) > 0 && hostPort(hints[0].Host, hints[0].Port) != found[0] {
					return []string{"they differ"}
				}
				return found
			},
		} {
			wait.For(t, name+" on the listener "+listener, func() bool { return slices.Equal(ask(), strings.Fields(c.addr(2, listener))) })
		}
	}

	conn := wiretest.Dial(t, c.addr(0, "some"))
	for version, want := range map[int16]*kerr.Error{5: kerr.LeaderNotAvailable, 6: kerr.ListenerNotFound} {
		got := wiretest.Ask[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}).Topics[0].Partitions[partition]
		if got.Leader != -1 || got.ErrorCode != want.Code || !slices.Equal(got.OfflineReplicas, []int32{2}) {
			t.Errorf("Metadata %d has %+v, want %v", version, got, want)
		}
	}
	led := int32(slices.IndexFunc(topic.Partitions.Sorted(), func(p kadm.PartitionDetail) bool { return p.Replicas[0] == 0 }))
	nearby, all := rackFetch("t", rackOf(2), -1, 0), wiretest.Dial(t, c.addr(0, "all"))
	nearby.Topics[0].Partitions[0].Partition = led
	wait.For(t, "a referral to broker 2", func() bool { return outcome(wiretest.Ask[*kmsg.FetchResponse](all, nearby)) == "go to 2" })
	if outcome(wiretest.Ask[*kmsg.FetchResponse](conn, nearby)) == "go to 2" {
		t.Error("a consumer was sent to a follower that lacks its listener")
	}
	c.awaitLog("listener=some brokers=[2]")
	report, err := admin.Wrap(brokertest.Client(t, []string{c.addr(0, "some")}, kgo.MaxVersions(nil))).Cluster(c.ctx)
	must(t, err)
	if missing := report.MissingListeners(); len(missing) != 1 || !slices.Equal(missing["some"], []int32{2}) || !report.Brokers[2].Up {
		t.Errorf("the status has %v missing, and %+v", missing, report.Brokers[2])
	}

	// A recovery checks that lost brokers are down, at addresses that its operator can reach.
	must(t, errors.Join(c.nodes[1].Halt(), c.nodes[2].Halt()))
	wait.For(t, "a plan with the listener's addresses", func() bool {
		plan := wiretest.Ask[*clustermsg.Response](all, &clustermsg.RecoverRequest{Lost: []int32{1, 2}, DryRun: true}).Plan
		return plan != nil && slices.Equal(plan.LostAt, []string{c.addr(1, "all"), c.addr(2, "all")})
	})
}

func oneRecord() []byte {
	var b batch.Builder
	b.Add(batch.Record{Value: []byte("v")})
	return b.Finish(time.Now().UnixMilli())
}

func TestListenersAreRegisteredOnceTheLevelRises(t *testing.T) {
	c := startTrio(t, formats.Level1)
	c.awaitLog("finish upgrading")
	c.awaitBrokers("", 3)
	c.awaitBrokers("all", 0)

	must(t, c.nodes[2].Close())
	must(t, c.start(2, 0, "all", "some"))
	c.awaitBrokers("all", 3)
	c.awaitBrokers("some", 3)

	must(t, c.nodes[2].Close())
	must(t, c.start(2, 0))
	c.awaitBrokers("", 3)
	c.awaitBrokers("all", 2)
}

func TestListenersThatAreRefused(t *testing.T) {
	const free = "127.0.0.1:0"
	on, off := node.Guard{Login: true}, node.Guard{}
	for want, c := range map[string]struct {
		node.Guard
		node.Listener
	}{
		"a name is a letter":     {off, node.Listener{Name: "a,b", Listen: free}},
		`is not "default"`:       {off, node.Listener{Name: "Default", Listen: free}},
		"has that name":          {off, node.Listener{Name: "FIRST", Listen: free}},
		"advertises first.test":  {off, node.Listener{Name: "a", Listen: free, Advertise: "first.test:1"}},
		"not a host name":        {off, node.Listener{Name: "a", Listen: free, Advertise: "a,b:1"}},
		"address to advertise":   {off, node.Listener{Name: "a", Listen: ":0"}},
		"authentication is off":  {off, node.Listener{Name: "a", Listen: free, Logins: []string{"scram-sha-512"}}},
		"with no authentication": {off, node.Listener{Name: "a", Listen: ":0", Advertise: "a:1"}},
		"no anonymous login":     {on, node.Listener{Name: "a", Listen: ":0", Advertise: "a:1", Logins: []string{"scram-sha-512", "anonymous"}}},
		"is none of":             {on, node.Listener{Name: "a", Listen: free, Logins: []string{"scram"}}},
		"plain needs TLS":        {on, node.Listener{Name: "a", Listen: free, Logins: []string{"PLAIN"}}},
		"with an authority":      {on, node.Listener{Name: "a", Listen: free, Logins: []string{"certificate"}}},
		"needs an OAuth issuer":  {on, node.Listener{Name: "a", Listen: free, Logins: []string{"oauthbearer"}}},
		"oauthbearer needs TLS":  {node.Guard{Login: true, Tokens: true}, node.Listener{Name: "a", Listen: ":0", Advertise: "a:1", Logins: []string{"oauthbearer"}}},
		"needs a certificate":    {on, node.Listener{Name: "a", Listen: free, TLS: "on"}},
		"it names TLS files":     {on, node.Listener{Name: "a", Listen: free, TLS: "off", Cert: "a"}},
		"on, off or mutual":      {on, node.Listener{Name: "a", Listen: free, TLS: "yes"}},
	} {
		ports, err := c.Bind(free, "", "", node.Listener{Name: "first", Listen: free, Advertise: "first.test:1"}, c.Listener)
		if err == nil {
			ports.Close()
			err = errors.New("no error")
		}
		if !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/release"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/replicas"
	"github.com/raftwood/raftwood/internal/cluster/tiering"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
)

// Broker is the parts of a broker that are measured. All but Tier are required.
type Broker struct {
	Meter       *Meter
	Host        *replication.Host
	Controller  *controller.Controller
	Replicas    *replicas.Set
	Groups      *group.Coordinator
	Queues      *queue.Manager
	Quotas      *quota.Ledger
	Keeper      *tiering.Keeper
	Tier        *remote.Tier // nil without an object store
	Prepared    func() (count int, oldest time.Duration)
	Ready       func() bool
	Connections func() int
	DiskFree    func() (int64, error)
}

// Serve answers the calls with which other brokers fill their own figures.
func (b *Broker) Serve() {
	sampleCall.Handle(b.Host, b.serveSample)
	boundsCall.Handle(b.Host, b.serveBounds)
}

// Registry returns a new registry of the broker's metrics.
func (b *Broker) Registry() *prometheus.Registry {
	c := collector{b, map[*family]*prometheus.Desc{}}
	self := prometheus.Labels{"broker": strconv.Itoa(int(b.Host.ID()))}
	for _, f := range families {
		c.descs[f] = prometheus.NewDesc("raftwood_"+f.name, f.help, f.labels, self)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(c)
	return registry
}

type collector struct {
	*Broker
	descs map[*family]*prometheus.Desc
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape{c, out, c.Controller.Image()}
	s.counters()
	s.state()
	s.topics()
	s.tiering()
	s.backlogs()
}

// A scrape is one pass over a broker.
type scrape struct {
	collector
	out   chan<- prometheus.Metric
	image *controller.Image
}

func (s scrape) put(f *family, value float64, labels ...string) {
	valueType := prometheus.GaugeValue
	if f.kind == counter {
		valueType = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(s.descs[f], valueType, value, labels...)
}

func (s scrape) flag(f *family, on bool) {
	if on {
		s.put(f, 1)
	} else {
		s.put(f, 0)
	}
}

func (s scrape) histogram(f *family, h clustermsg.Histogram, labels ...string) {
	buckets, below := make(map[float64]uint64, len(clustermsg.BucketBounds)), uint64(0)
	for i, bound := range clustermsg.BucketBounds {
		below += h.Counts[i]
		buckets[bound.Seconds()] = below
	}
	s.out <- prometheus.MustNewConstHistogram(s.descs[f], h.Count(), h.Seconds, buckets, labels...)
}

func (s scrape) counters() {
	m := s.Meter
	topics, _ := m.traffic.read()
	for topic, counts := range topics {
		for i, n := range counts {
			s.put(flowFamilies[i], float64(n), topic)
		}
	}
	for key, took := range m.requests.eachAPI {
		s.put(requestCount, float64(took.Count()), apiName(key))
		s.histogram(requestDuration, took, apiName(key))
	}
	for f, n := range m.requests.eachFailure {
		s.put(requestErrors, float64(n), apiName(f.key), errorName(f.code))
	}
	for key, d := range s.Quotas.Throttled() {
		s.put(throttled, d.Seconds(), string(key.Kind), key.User, key.ClientID)
	}
	s.histogram(commitDuration, m.commits.read())
	s.histogram(syncDuration, m.syncs.read())
	s.histogram(delayLateness, m.lateness.read())
	s.put(elections, float64(s.Host.Elections()))
}

func errorName(code int16) string {
	if known := kerr.TypedErrorForCode(code); known.Code == code {
		return known.Message
	}
	return strconv.Itoa(int(code))
}

func (s scrape) state() {
	s.put(buildInfo, 1, release.Version())
	s.put(featureLevel, float64(s.image.FeatureLevel()))
	s.flag(ready, s.Ready())
	s.put(connections, float64(s.Connections()))
	s.put(brokers, float64(len(s.image.Brokers())))
	s.put(liveBrokers, float64(len(s.Controller.LiveBrokers())))
	s.flag(controllerLed, s.Controller.HasLeader())
	s.flag(diskFull, s.Host.DiskFull())
	if free, err := s.DiskFree(); err == nil {
		s.put(diskFree, float64(free))
	}
	count, oldest := s.Prepared()
	s.put(prepared, float64(count))
	s.put(preparedAge, oldest.Seconds())
	setAside, _ := s.Host.Diverged() // a disk that cannot be read shows elsewhere
	spans := map[[3]string]int64{}   // a topic that was made again can repeat one
	for _, d := range setAside {
		spans[[3]string{d.Name, strconv.FormatInt(d.From, 10), strconv.FormatInt(d.To, 10)}] = d.To - d.From
	}
	for labels, offsets := range spans {
		s.put(diverged, float64(offsets), labels[:]...)
	}

	c := s.census(s.image)
	s.put(replicaCount, float64(c.replicas))
	s.put(leaderCount, float64(c.leaders))
	s.put(outOfSync, float64(c.outOfSync))
	s.put(underReplicated, float64(c.underReplicated))
	s.put(underMinInSync, float64(c.underMinInSync))
	s.put(moving, float64(c.moving))
	s.put(offline, float64(c.offline))
}

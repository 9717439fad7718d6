package report

import (
	"cmp"
	"math"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// A metric is one figure of a run. It is NaN or infinite for a run that lacks it.
type metric struct {
	of     func(*load.Outcome) float64
	higher bool // is better
}

var (
	metrics     = map[string]metric{}
	metricNames []string // in the order of reports

	latencies = []struct {
		name       string
		percentile float64
	}{{"mean", 0}, {"p50", 50}, {"p95", 95}, {"p99", 99}, {"p99.9", 99.9}, {"worst", 100}}
)

func define(name string, higher bool, of func(*load.Outcome) float64) {
	metrics[name], metricNames = metric{of, higher}, append(metricNames, name)
}

func sent(o *load.Outcome) load.Flow     { return o.Send }
func received(o *load.Outcome) load.Flow { return o.Receive }

func init() {
	defineFlow("send", sent)
	defineFlow("receive", received)
	define("create-ms", false, func(o *load.Outcome) float64 { return known(o.CreateMS) })
	define("connect-ms", false, func(o *load.Outcome) float64 { return known(o.ConnectMS) })
	define("handshake-ms", false, func(o *load.Outcome) float64 { return known(o.HandshakeMS) })
	define("loss-percent", false, lossPercent)
	define("outage-ms", false, func(o *load.Outcome) float64 { return known(o.OutageMS) })
	define("flood-percent", false, func(o *load.Outcome) float64 { return 100 * known(o.FloodRate) / float64(o.Spec.FloodQuota) })
	define("broker-cpu-s-per-gb", false, func(o *load.Outcome) float64 { return known(o.Usage.BrokerCPU) / gigabytes(o) })
	define("broker-memory-mb", false, func(o *load.Outcome) float64 { return known(float64(o.Usage.BrokerMemory)) / 1e6 })
	define("broker-syncs-s", false, syncsPerSecond)
	define("broker-cpu-s", false, func(o *load.Outcome) float64 { return known(o.Usage.BrokerCPU) })
	define("broker-cores", false, func(o *load.Outcome) float64 { return known(o.Usage.BrokerCPU) / o.Usage.Seconds })
	define("client-cores", false, func(o *load.Outcome) float64 { return o.Usage.ClientCPU / o.Usage.Seconds })
	define("other-cores", false, func(o *load.Outcome) float64 { return o.Usage.OtherCPU / o.Usage.Seconds })
}

func defineFlow(side string, flow func(*load.Outcome) load.Flow) {
	rate := func(o *load.Outcome) float64 { return float64(flow(o).Records) / flow(o).Seconds }
	define(side+"-msg-s", true, rate)
	define(side+"-mb-s", true, func(o *load.Outcome) float64 { return rate(o) * float64(o.Spec.Size) / 1e6 })
	for _, l := range latencies {
		define(side+"-"+l.name+"-ms", false, func(o *load.Outcome) float64 {
			if given, ok := flow(o).Summary[l.name]; ok {
				return given
			}
			if l.name == "mean" {
				return flow(o).Latency.Mean()
			}
			return flow(o).Latency.Percentile(l.percentile)
		})
	}
}

// lossPercent is the share of the measured records that did not reach a group, for a ZeroMQ pattern.
func lossPercent(o *load.Outcome) float64 {
	if !o.Spec.ZeroMQ() {
		return math.NaN()
	}
	return 100 * (1 - float64(o.Receive.Records)/float64(o.Send.Records*int64(o.Spec.Groups)))
}

// syncsPerSecond is the mean over the brokers.
func syncsPerSecond(o *load.Outcome) float64 {
	var sum int64
	for _, n := range o.Usage.BrokerSyncs {
		sum += n
	}
	return float64(sum) / float64(len(o.Usage.BrokerSyncs)) / o.Usage.Seconds
}

// gigabytes is the payload that was produced, or for a run that only reads, consumed.
func gigabytes(o *load.Outcome) float64 {
	return float64(cmp.Or(o.Send.Records, o.Receive.Records)) * float64(o.Spec.Size) / 1e9
}

func known(v float64) float64 {
	if v == 0 {
		return math.NaN()
	}
	return v
}

package broker_test

import (
	"flag"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/cputime"
)

var fewTopics = flag.Int("few-topics", 200, "topics in the first half of BenchmarkAddTopic")

// BenchmarkAddTopic measures the CPU time that three brokers spend while topics of one
// partition are added singly, beside few topics and beside ten times as many.
// Goal: many/few at most 1.5.
func BenchmarkAddTopic(b *testing.B) {
	const samples, perRequest, idleWindow = 50, 100, 4 * time.Second
	admin := kadm.NewClient(brokertest.Client(b, brokertest.Start(b).Addrs(), kgo.RequestTimeoutOverhead(time.Minute)))
	admin.SetTimeoutMillis(60_000)
	topics := 0
	add := func(n int) {
		names := make([]string, n)
		for i := range names {
			names[i] = fmt.Sprint("topic-", topics+i)
		}
		created, err := admin.CreateTopics(b.Context(), 1, 3, nil, names...)
		if err != nil || created.Error() != nil {
			b.Fatal(err, created.Error())
		}
		topics += n
	}
	// costBeside returns CPU milliseconds for each topic, without and with what the
	// brokers would have used in that time anyway.
	costBeside := func(others int) (net, gross float64) {
		for topics < others {
			add(min(perRequest, others-topics))
		}
		time.Sleep(2 * idleWindow) // the work that follows those is not the new topics'
		runtime.GC()
		idleCPU, idleTime := measure(func() { time.Sleep(idleWindow) })
		cpu, elapsed := measure(func() {
			for range samples {
				add(1)
			}
		})
		b.Logf("beside %d topics: %.0f ms of CPU in %.0f ms; idle, %.0f in %.0f", others, cpu, elapsed, idleCPU, idleTime)
		return (cpu - idleCPU*elapsed/idleTime) / samples, cpu / samples
	}
	few, fewGross := costBeside(*fewTopics)
	many, manyGross := costBeside(10 * *fewTopics)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(few, "few-cpu-ms")
	b.ReportMetric(many, "many-cpu-ms")
	b.ReportMetric(many/few, "many/few")
	b.ReportMetric(manyGross/fewGross, "many/few-with-idle")
}

// measure returns the CPU time and the elapsed time of fn, in milliseconds.
func measure(fn func()) (cpu, elapsed float64) {
	used, began := cputime.Used(), time.Now()
	fn()
	return (cputime.Used() - used).Seconds() * 1000, time.Since(began).Seconds() * 1000
}

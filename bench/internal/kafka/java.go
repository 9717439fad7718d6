package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
	"github.com/raftwood/raftwood/internal/client"
)

// RunJava has Kafka's own ProducerPerformance produce the load, and takes its
// word for the figures. The records are counted in the topic, not read back.
func (c Cluster) RunJava(ctx context.Context, classPath, dir string, s load.Spec, hooks load.Hooks) (_ *load.Outcome, err error) {
	if s.Pattern != load.Produce || s.Most() == 0 || s.Producers != 1 {
		return nil, errors.New("the java client needs the produce pattern, one producer, and a count or max-bytes")
	}
	if s.Keys > 0 {
		return nil, errors.New("the java client sends no keys: use lean, kgo or sdk")
	}
	if client.HasCredentials(c.Credentials) {
		return nil, errors.New("the java client takes no credentials: use lean, kgo or sdk")
	}
	payloads := filepath.Join(dir, "payloads.txt")
	if err := os.WriteFile(payloads, payloadLines(s), 0o644); err != nil {
		return nil, err
	}
	defer os.Remove(payloads)
	t, err := c.open(ctx, &s)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, load.Discard(ctx, t)) }()

	// The tool counts records, not time. Its own JVM is cold, so it gets as many to warm up.
	warmup, rate := s.Most(), s.Rate
	if rate == 0 {
		rate = -1
	}
	end := func() load.Usage { return load.Usage{} }
	if hooks.Watch != nil {
		end = hooks.Watch()
	}
	text, err := local.Output(ctx, dir, "java", "-Xmx512M", "-XX:+UseG1GC", "-Duser.language=en", "-Duser.country=US", "-cp", classPath,
		"org.apache.kafka.tools.ProducerPerformance", "--bootstrap-server", strings.Join(c.Brokers, ","), "--topic", t.name,
		"--num-records", fmt.Sprint(warmup+s.Most()), "--warmup-records", fmt.Sprint(warmup), "--throughput", fmt.Sprint(rate),
		"--payload-file", payloads, "--command-property", "acks="+s.Acks, fmt.Sprint("batch.size=", s.Batch),
		fmt.Sprint("max.request.size=", max(BatchBytes(s), maxRequestBytes)), fmt.Sprint("linger.ms=", s.Linger.Milliseconds()),
		fmt.Sprint("buffer.memory=", max(s.Window, 2*BatchBytes(s))), "compression.type="+s.Compression)
	usage := end()
	if err != nil {
		return nil, err
	}
	outcome := &load.Outcome{Spec: s, Sent: warmup + s.Most()}
	if outcome.Send, err = parseJavaSummary(text); err != nil {
		return nil, err
	}
	// CPU is left out, since the tool does not say when its warm-up ends.
	outcome.Usage.BrokerMemory = usage.BrokerMemory
	ends, err := t.Ends(ctx)
	surplus := -outcome.Sent
	for _, end := range ends {
		surplus += end
	}
	outcome.Faults.Lost, outcome.Faults.Duplicated = max(-surplus, 0), max(surplus, 0)
	return outcome, err
}

// payloadLines are values for the tool to pick from. Without them it would
// spend its time drawing a random number for each byte.
func payloadLines(s load.Spec) []byte {
	const printable = 95
	lines := load.Noise(max((2<<20)/s.Size, 2)*(s.Size+1), s.Payload)
	for i, b := range lines {
		if (i+1)%(s.Size+1) == 0 {
			lines[i] = '\n'
		} else if s.Payload != "text" {
			lines[i] = ' ' + b%printable
		}
	}
	return bytes.TrimSuffix(lines, []byte("\n"))
}

var javaSummary = regexp.MustCompile(`(\d+) steady state records sent, ([\d.]+) records/sec .*?([\d.]+) ms avg latency, ` +
	`([\d.]+) ms max latency, (\d+) ms 50th, (\d+) ms 95th, (\d+) ms 99th, (\d+) ms 99.9th`)

func parseJavaSummary(text string) (load.Flow, error) {
	found := javaSummary.FindStringSubmatch(text)
	if found == nil {
		return load.Flow{}, fmt.Errorf("ProducerPerformance printed no summary: %s", text[max(len(text)-2000, 0):])
	}
	n := make([]float64, len(found))
	for i := 1; i < len(found); i++ {
		n[i], _ = strconv.ParseFloat(found[i], 64) // matched as numbers
	}
	if n[2] == 0 {
		return load.Flow{}, errors.New("ProducerPerformance sent nothing after its warm-up")
	}
	return load.Flow{Records: int64(n[1]), Seconds: n[1] / n[2], Summary: map[string]float64{
		"mean": n[3], "worst": n[4], "p50": n[5], "p95": n[6], "p99": n[7], "p99.9": n[8],
	}}, nil
}

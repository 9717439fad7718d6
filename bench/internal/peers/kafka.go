package peers

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
)

const kafkaVersion = "4.4.0"

//go:embed kafka-pom.xml
var kafkaPOM []byte

// jvmOptions are those of Kafka's start scripts.
var jvmOptions = []string{
	"-Xms1G", "-Xmx1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
}

// kafkaSettings are where the brokers differ from Kafka's defaults.
var kafkaSettings = map[string]string{
	"process.roles":       "broker,controller",
	"min.insync.replicas": "2",
	// The system sizes the sockets' buffers, as for the other peers. Kafka's 100 KiB would hold it back.
	"socket.send.buffer.bytes":            "-1",
	"socket.receive.buffer.bytes":         "-1",
	"replica.socket.receive.buffer.bytes": "-1",
	"replica.fetch.max.bytes":             "4194304",
	// Share groups keep their state on three nodes, as by default, and form in less than the default 5 s.
	"share.coordinator.state.topic.replication.factor": "3",
	"share.coordinator.state.topic.min.isr":            "2",
	"group.share.min.heartbeat.interval.ms":            "500",
	"group.share.heartbeat.interval.ms":                "500",
	// These free a run's data before the next run, and end a cluster that is thrown away. The first
	// is also how often a broker looks for logs to delete, so at 0 it would spin.
	"log.segment.delete.delay.ms": "300",
	"log.initial.task.delay.ms":   "0",
	"controlled.shutdown.enable":  "false",
}

// kafkaLogging keeps warnings, and the line that says that a broker has started.
const kafkaLogging = `appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m%n
rootLogger=WARN,out
logger.start.name=kafka.server.KafkaRaftServer
logger.start.level=INFO
`

// kafkaClassPath has Maven fetch Kafka into the user's cache, once.
func kafkaClassPath(ctx context.Context, log io.Writer) (string, error) {
	if err := need(javaPackages, "java", "mvn"); err != nil {
		return "", err
	}
	jars, err := cached(log, "kafka-"+kafkaVersion, func(dir string) error {
		err := os.WriteFile(filepath.Join(filepath.Dir(dir), "pom.xml"), kafkaPOM, 0o644)
		if err == nil {
			_, err = local.Output(ctx, filepath.Dir(dir), "mvn", "-B", "-q", "-Dkafka.version="+kafkaVersion, "-DoutputDirectory="+dir, mavenDependencies+":copy-dependencies")
		}
		return err
	})
	return filepath.Join(jars, "*"), err
}

func startKafka(ctx context.Context, cfg Config) (agent.Agent, error) {
	classPath, err := kafkaClassPath(ctx, cfg.Log)
	if err != nil {
		return nil, err
	}
	javaVersion, err := local.Output(ctx, "", "java", "--version")
	if err != nil {
		return nil, err
	}
	addrs, err := local.FreeAddrs(2 * local.Nodes)
	if err != nil {
		return nil, err
	}
	clients := addrs[:local.Nodes]
	nodes, err := formatKafka(ctx, cfg.Dir, classPath, clients, addrs[local.Nodes:])
	if err != nil {
		return nil, err
	}
	for i := range nodes {
		nodes[i].Throttle = cfg.Throttle
	}
	processes, err := local.Start(ctx, cfg.Dir, nodes)
	if err != nil {
		return nil, err
	}
	info := agent.Info{
		Version: "Apache Kafka " + kafkaVersion, Settings: maps.Clone(kafkaSettings),
		Sync: "left to the system, unless the topic has flush.messages",
	}
	info.Settings["java"], _, _ = strings.Cut(javaVersion, "\n")
	info.Settings["jvm"], info.Settings["jvm-warmup"] = strings.Join(jvmOptions, " "), cfg.JVMWarmup.String()
	a := &kafkaAgent{cluster: kafka.Cluster{Brokers: clients, Processes: processes}, info: info, cfg: cfg, coldQueue: cfg.JVMWarmup / 2}
	if err := warmJVMs(ctx, a, cfg.JVMWarmup); err != nil {
		return nil, errors.Join(fmt.Errorf("warm up: %w", err), a.Close())
	}
	return a, nil
}

// formatKafka writes each node's settings and storage.
func formatKafka(ctx context.Context, dir, classPath string, clients, controllers []string) ([]local.Node, error) {
	logging := filepath.Join(dir, "log4j2.properties")
	if err := os.WriteFile(logging, []byte(kafkaLogging), 0o644); err != nil {
		return nil, err
	}
	common, clusterID := []string{"-Dlog4j2.configurationFile=" + logging, "-cp", classPath}, rand.Text()[:21]+"A"
	var nodes []local.Node
	var formatting errgroup.Group
	for i := range local.Nodes {
		data := filepath.Join(dir, fmt.Sprint(i+1))
		settings := fmt.Sprintf("node.id=%d\nlog.dirs=%s\nlisteners=PLAINTEXT://%s,CONTROLLER://%s\n"+
			"controller.listener.names=CONTROLLER\ncontroller.quorum.voters=%s\n", i+1, data, clients[i], controllers[i], numbered(controllers, "@"))
		for name, value := range kafkaSettings {
			settings += name + "=" + value + "\n"
		}
		file := data + ".properties"
		nodes = append(nodes, local.Node{Args: slices.Concat([]string{"java"}, jvmOptions, common, []string{"kafka.Kafka", file}), Ready: "Kafka Server started"})
		formatting.Go(func() error {
			err := os.WriteFile(file, []byte(settings), 0o644)
			if err == nil {
				_, err = local.Output(ctx, dir, slices.Concat([]string{"java", "-XX:TieredStopAtLevel=1"}, common,
					[]string{"kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", file})...)
			}
			return err
		})
	}
	return nodes, formatting.Wait()
}

// warmJVMs has the brokers compile their hot paths. The compiler counts calls,
// so most of the time goes to many small requests. It takes several topics,
// since code that was compiled for the first is often thrown away at the second.
func warmJVMs(ctx context.Context, a agent.Agent, length time.Duration) error {
	batches := []int{1 << 10, 2 << 10, 16 << 10, 1_000_000}
	for i := 0; i < len(batches) && length > 0; i++ {
		spec := load.Default()
		spec.Size, spec.Batch, spec.Window, spec.MaxBytes = 100, batches[i], min(32*batches[i], spec.Window), 1<<30
		spec.Warmup, spec.Duration = 0, length/time.Duration(len(batches))
		if i == 2 {
			spec.Settings = map[string]string{"flush.messages": "1"}
		}
		outcome, err := a.Run(ctx, spec, nil)
		if err != nil {
			return err
		}
		if err := outcome.Err(); err != nil {
			return err
		}
	}
	return nil
}

// warmQueue repeats the first queue's load for a while, since warmJVMs does not reach the code of share groups.
func (a *kafkaAgent) warmQueue(ctx context.Context, spec load.Spec) error {
	end := time.Now().Add(a.coldQueue)
	for a.coldQueue = 0; time.Now().Before(end); {
		outcome, err := a.Run(ctx, spec, nil)
		if err == nil {
			err = outcome.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

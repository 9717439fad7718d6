//go:build interop

package interop

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/proctest"
)

const (
	kafkaVersion = "4.4.0"
	mavenCopy    = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
)

// smallJVM suits programs that run for seconds.
var smallJVM = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"}

// classPath is that of Kafka, with the programs of testdata/java.
func classPath(t *testing.T) string { return projectClassPath(t, "java") }

// projectClassPath has Maven fetch what a folder of testdata names in its pom.xml,
// and compiles the folder's programs against that.
func projectClassPath(t *testing.T, project string) string {
	pom, name := filepath.Join("testdata", project, "pom.xml"), project
	if project == "java" {
		name = "kafka-" + kafkaVersion
	}
	jars := filepath.Join(proctest.Installed(t, name+"-"+digest(t, pom), func(dir string) {
		run(t, nil, "", "mvn", "--quiet", "--batch-mode", "--file", pom, mavenCopy, "-Dkafka.version="+kafkaVersion, "-DoutputDirectory="+dir)
	}), "*")
	sources, err := filepath.Glob(filepath.Join("testdata", project, "*.java"))
	must(t, err)
	if len(sources) == 0 {
		return jars
	}
	classes := proctest.Installed(t, "classes-"+kafkaVersion+"-"+digest(t, sources...), func(dir string) {
		args := []string{"-encoding", "UTF-8", "-proc:none", "-cp", jars, "-d", dir}
		for _, option := range smallJVM {
			args = append(args, "-J"+option)
		}
		run(t, nil, "", "javac", append(args, sources...)...)
	})
	return classes + string(filepath.ListSeparator) + jars
}

// digest names a cache after the files from which it is made.
func digest(t *testing.T, files ...string) string {
	hash := sha256.New()
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		hash.Write(content)
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

// java returns the command for a main class, which logs only warnings and errors.
// A main of the form "FOLDER/CLASS" runs with the jars of that folder of testdata.
func java(ctx context.Context, t *testing.T, main string, args ...string) *exec.Cmd {
	var path string
	if project, class, ok := strings.Cut(main, "/"); ok {
		path, main = projectClassPath(t, project), class
	} else {
		path = classPath(t)
	}
	options := []string{
		"-cp", path, "-Dfile.encoding=UTF-8", "-Djava.io.tmpdir=" + t.TempDir(),
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true", main,
	}
	cmd := exec.CommandContext(ctx, "java", slices.Concat(smallJVM, options, args)...)
	proctest.DieWithParent(cmd)
	return cmd
}

// A launcher runs main classes in one JVM, one at a time.
type launcher struct {
	cmd     *exec.Cmd
	calls   *json.Encoder
	results *json.Decoder
}

type result struct {
	Status         int
	Stdout, Stderr string
}

func startLauncher(t *testing.T) *launcher {
	cmd := java(t.Context(), t, "Launcher")
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it
	return &launcher{cmd, json.NewEncoder(in), json.NewDecoder(out)}
}

func (l *launcher) call(stdin, main string, args ...string) (r result, err error) {
	defer time.AfterFunc(waitTimeout, func() { _ = l.cmd.Process.Kill() }).Stop()
	if err = l.calls.Encode(map[string]any{"main": main, "args": args, "stdin": stdin}); err == nil {
		err = l.results.Decode(&r)
	}
	if err != nil {
		return r, fmt.Errorf("the JVM ended or hung in %s %s: %w", main, strings.Join(args, " "), err)
	}
	return r, nil
}

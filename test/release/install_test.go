//go:build release

package release

import (
	"bytes"
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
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
	module   = "github.com/raftwood/raftwood"
	checkout = "../.."
)

// shell runs commands in a folder, with more variables than the test has.
type shell struct {
	t     *testing.T
	dir   string
	env   []string
	input string
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

func (s shell) in(dir string) shell {
	s.dir = dir
	return s
}

func (s shell) fed(input string) shell {
	s.input = input
	return s
}

// run returns the standard output, without the last line's end.
func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 8*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	// Under a git hook, GIT_DIR and its like would point at the checkout.
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return s.dir != checkout && strings.HasPrefix(pair, "GIT_") || strings.HasPrefix(pair, "RAFTWOOD_")
	})
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = s.dir, append(inherited, s.env...), strings.NewReader(s.input), &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}

// publish commits the checkout's files, as they are now, to a new repository.
func publish(sh shell, version string) (repository string) {
	t := sh.t
	repository = t.TempDir()
	for name := range strings.SplitSeq(sh.in(checkout).run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
		data, err := os.ReadFile(filepath.Join(checkout, name))
		if name == "" || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		must(t, err)
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(repository, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(repository, name), data, 0o644))
	}
	git := sh.in(repository).with("GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	git.run("git", "init", "-q")
	git.run("git", "add", "--force", ".")
	git.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Release")
	git.run("git", "tag", version)
	return repository
}

// fetch has Go get a version from a git URL, and returns a shell whose Go knows
// that version and the module's dependencies, and has no network.
//
// Go's clone of the URL stays in a module cache of the test's own. The builds use
// the real one, or they could reuse nothing that has been compiled.
func fetch(sh shell, repository, version string) shell {
	t := sh.t
	own, shared := t.TempDir(), sh.run("go", "env", "GOMODCACHE")
	sh.in(repository).run("go", "mod", "download")
	sh = sh.with("GOSUMDB=off", "GOWORK=off")
	sh.with("GOMODCACHE="+own, "GOFLAGS=-modcacherw", "GOPROXY=direct", "GOVCS=*:git",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	).run("go", "mod", "download", module+"@"+version)

	t.Cleanup(func() { forget(t, shared, version) })
	return sh.with("GOFLAGS=-modcacherw", "GONOPROXY=none", "GOPROXY=file://"+own+"/cache/download,file://"+shared+"/cache/download")
}

// forget takes a version out of a module cache.
func forget(t *testing.T, cache, version string) {
	downloads := filepath.Join(cache, "cache/download", module, "@v")
	files, err := filepath.Glob(filepath.Join(downloads, version+".*"))
	must(t, err)
	for _, path := range append(files, filepath.Join(cache, module+"@"+version)) {
		must(t, os.RemoveAll(path))
	}
	list := filepath.Join(downloads, "list")
	if versions, err := os.ReadFile(list); err == nil {
		if versions = bytes.ReplaceAll(versions, []byte(version+"\n"), nil); len(versions) == 0 {
			must(t, os.Remove(list))
		} else {
			must(t, os.WriteFile(list, versions, 0o644))
		}
	}
}

func TestInstallAndRun(t *testing.T) {
	// No release, and no other run of this test, has this version.
	version := fmt.Sprintf("v0.0.0-test.%d", time.Now().UnixNano())
	sh, bin := shell{t: t, dir: t.TempDir()}, t.TempDir()
	raftwood, logbench, shop := filepath.Join(bin, "raftwood"), filepath.Join(bin, "logbench"), filepath.Join(bin, "shop")

	user := fetch(sh, publish(sh, version), version).with("GOBIN=" + bin)
	user.run("go", "install", module+"/cmd/raftwood@"+version, module+"/cmd/logbench@"+version)
	for _, program := range []string{raftwood, logbench} {
		first, _, _ := strings.Cut(sh.run(program, "version"), "\n")
		same(t, "the version", first, filepath.Base(program)+" "+version)
	}

	must(t, os.CopyFS(user.dir, os.DirFS("testdata/shop")))
	user.run("go", "mod", "init", "example.com/shop")
	user.run("go", "get", module+"/producer@"+version, module+"/consumer@"+version)
	user.run("go", "build", "-buildvcs=false", "-o", shop, ".")
	info, err := buildinfo.ReadFile(shop)
	must(t, err)
	for _, dep := range info.Deps {
		if strings.HasPrefix(dep.Path, "github.com/hashicorp/raft") {
			t.Errorf("a program that uses only the SDK links %s", dep.Path)
		}
	}

	program, err := os.ReadFile(raftwood)
	must(t, err)
	cluster := proctest.Program(program).New(t, 3)
	for _, id := range cluster.IDs() {
		cluster.Launch(id)
	}
	cluster.AwaitAll()
	brokers := "--brokers=" + strings.Join(cluster.Addrs(), ",")

	sh.fed("order 0\n").run(raftwood, "produce", "orders", "--key", "alice", brokers)
	same(t, "what the program read", sh.run(shop, cluster.Addrs()...), "order 0\norder 1\norder 2\norder 3")
	sh.fed("order 4\n").run(raftwood, "produce", "orders", "--key", "alice", brokers)
	same(t, "what the group had left", sh.run(raftwood, "consume", "orders", "--group", "billing", "--until-end", brokers), "order 4")
	// Logbench fails unless every record comes back.
	sh.run(logbench, "--rate", "1000", "--warmup", "100ms", "--duration", "300ms", brokers)
}

//go:build interop

package interop

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience is generous, since it only decides how soon a broken test fails.
const patience = 5 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns a program's output. A missing program fails the test.
func run(t *testing.T, env []string, input, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), strings.NewReader(input), &stdout, &stderr
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String()
}

var installing sync.Mutex

// installed returns a folder in the user's cache, which install fills once.
func installed(t *testing.T, name string, install func(dir string)) string {
	t.Helper()
	installing.Lock()
	defer installing.Unlock()
	cache, err := os.UserCacheDir()
	must(t, err)
	dir := filepath.Join(cache, "raftwood-ci", name)
	if _, err := os.Stat(filepath.Join(dir, "complete")); err != nil {
		must(t, os.MkdirAll(dir, 0o755))
		install(dir)
		must(t, os.WriteFile(filepath.Join(dir, "complete"), nil, 0o644))
	}
	return dir
}

package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/local"
)

const (
	mavenDependencies = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
	javaPackages      = "default-jdk-headless maven"
)

// source finds a path in the clone that holds the working folder.
func source(ctx context.Context, path string) (string, error) {
	root, err := local.Output(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/raftwood/raftwood")
	found := filepath.Join(strings.TrimSpace(root), path)
	if _, missing := os.Stat(found); err != nil || missing != nil {
		return "", errors.Join(ctx.Err(), fmt.Errorf("%s is built from source: run logbench inside a clone of Raftwood, or give the system a program", path))
	}
	return found, nil
}

// build compiles a folder of the clone, unless cfg names a program.
func build(ctx context.Context, cfg Config, folder, name string) (program, version string, err error) {
	if cfg.Program != "" {
		return cfg.Program, cfg.Program, nil
	}
	if folder, err = source(ctx, folder); err != nil {
		return "", "", err
	}
	program = filepath.Join(cfg.Dir, name)
	if _, err := local.Output(ctx, folder, "go", "build", "-buildvcs=false", "-o", program, "."); err != nil {
		return "", "", err
	}
	commit, _ := local.Output(ctx, folder, "git", "describe", "--always", "--dirty") // a copy without history has none
	return program, strings.TrimSpace(commit), nil
}

// need skips the agent unless the programs are installed. Packages are Debian's.
func need(packages string, programs ...string) error {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return lacking(program, packages)
		}
	}
	return nil
}

func lacking(what, packages string) error {
	return agent.Skip(what + " is not installed; on Debian or Ubuntu, run: apt-get install " + packages)
}

// cached returns a folder in the user's cache, which fetch makes once, at dir.
// It may keep other files beside dir meanwhile.
func cached(log io.Writer, name string, fetch func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	kept := filepath.Join(cache, "logbench", name)
	if _, err := os.Stat(kept); err == nil {
		return kept, nil
	}
	if err := os.MkdirAll(filepath.Dir(kept), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(kept), "fetching-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	_, _ = fmt.Fprintf(log, "Fetching %s into %s.\n", name, kept)
	if err := fetch(filepath.Join(work, name)); err != nil {
		return "", fmt.Errorf("fetch %s: %w", name, err)
	}
	if err := os.Rename(filepath.Join(work, name), kept); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return kept, nil
}

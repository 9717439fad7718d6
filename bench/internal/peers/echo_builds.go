package peers

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/raftwood/raftwood/bench/internal/local"
)

const (
	pyzmqVersion  = "27.3.0"
	jeromqVersion = "0.6.0"
)

func goEcho(folder string) func(context.Context, Config) ([]string, error) {
	return func(ctx context.Context, cfg Config) ([]string, error) {
		program, _, err := build(ctx, cfg, "bench/zeromq/"+folder, "echo")
		return []string{program}, err
	}
}

func libzmqEcho(ctx context.Context, cfg Config) ([]string, error) {
	const packages = "gcc libzmq3-dev"
	if err := need(packages, "cc"); err != nil {
		return nil, err
	}
	if _, err := local.Output(ctx, "", "cc", "-fsyntax-only", "-include", "zmq.h", "-xc", "/dev/null"); err != nil {
		return nil, cmp.Or(ctx.Err(), lacking("zmq.h", packages))
	}
	file, err := source(ctx, "bench/zeromq/libzmq/echo.c")
	if err != nil {
		return nil, err
	}
	program := filepath.Join(cfg.Dir, "echo")
	_, err = local.Output(ctx, "", "cc", "-O2", "-pthread", "-o", program, file, "-lzmq")
	return []string{program}, err
}

func pyzmqEcho(ctx context.Context, cfg Config) ([]string, error) {
	const packages = "python3 python3-venv"
	if err := need(packages, "python3"); err != nil {
		return nil, err
	}
	if _, err := local.Output(ctx, "", "python3", "-c", "import ensurepip"); err != nil {
		return nil, cmp.Or(ctx.Err(), lacking("Python's venv", packages))
	}
	venv, err := cached(cfg.Log, "pyzmq-"+pyzmqVersion, func(dir string) error {
		_, err := local.Output(ctx, "", "python3", "-m", "venv", dir)
		if err == nil {
			_, err = local.Output(ctx, "", filepath.Join(dir, "bin", "python"), "-m", "pip", "install", "--quiet", "pyzmq=="+pyzmqVersion)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	file, err := source(ctx, "bench/zeromq/pyzmq/echo.py")
	return []string{filepath.Join(venv, "bin", "python"), file}, err
}

func jeromqEcho(ctx context.Context, cfg Config) ([]string, error) {
	if err := need(javaPackages, "java", "javac", "mvn"); err != nil {
		return nil, err
	}
	jars, err := cached(cfg.Log, "jeromq-"+jeromqVersion, func(dir string) error {
		for _, artifact := range []string{"org.zeromq:jeromq:" + jeromqVersion, "eu.neilalexander:jnacl:1.0.0"} {
			if _, err := local.Output(ctx, filepath.Dir(dir), "mvn", "-B", "-q", mavenDependencies+":copy", "-Dartifact="+artifact, "-DoutputDirectory="+dir); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	file, err := source(ctx, "bench/zeromq/jeromq/Echo.java")
	if err != nil {
		return nil, err
	}
	classPath := filepath.Join(jars, "*") + string(filepath.ListSeparator) + cfg.Dir
	_, err = local.Output(ctx, "", "javac", "-cp", classPath, "-d", cfg.Dir, file)
	return []string{"java", "-Djeromq.version=" + jeromqVersion, "-cp", classPath, "Echo"}, err
}

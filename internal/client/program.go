package client

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
)

// DefaultGroup returns a name that only this program's instances share: the
// import path of its main package, such as "example.com/shop/cmd/billing". A test
// binary's is its package's path and ".test".
//
// A program that is built from a list of files, as by "go run main.go", has no
// such path. It is named after the file that holds func main, as in
// "example.com/shop/tools/main.go". If that file is not on this machine, nothing
// tells the program from others, and DefaultGroup fails.
func DefaultGroup() (string, error) { return programName() }

var programName = sync.OnceValues(func() (string, error) {
	// The go command gives this path to every program that is built from files.
	const fromFiles = "command-line-arguments"
	if info, ok := debug.ReadBuildInfo(); ok && info.Path != "" && strings.TrimSuffix(info.Path, ".test") != fromFiles {
		return info.Path, nil
	}
	file := mainFile()
	if _, err := os.Stat(file); err != nil || !filepath.IsAbs(file) {
		return "", errors.New(`the program has no package path to be named after, as when it is built by "go build main.go" instead of "go build ."`)
	}
	return pathInModule(file), nil
})

// mainFile returns the source file of func main, or "" before that has begun.
func mainFile() string {
	// The calling goroutine comes first, and then the main one.
	stacks := make([]byte, 1<<20)
	frame := regexp.MustCompile(`(?m)^main\.main\(\)\n\t(.+):\d+`).FindSubmatch(stacks[:runtime.Stack(stacks, true)])
	if frame == nil {
		return ""
	}
	return string(frame[1])
}

// pathInModule puts the path of the file's module in place of the module's
// folder, so that the name is the same wherever the source is checked out.
func pathInModule(file string) string {
	directive := regexp.MustCompile(`(?m)^\s*module\s+"?([^\s"]+)`)
	for dir, within := file, ""; dir != filepath.Dir(dir); {
		dir, within = filepath.Dir(dir), path.Join(filepath.Base(dir), within)
		goMod, _ := os.ReadFile(filepath.Join(dir, "go.mod")) // most folders have none
		if module := directive.FindSubmatch(goMod); module != nil {
			return path.Join(string(module[1]), within)
		}
	}
	return file
}

package bench

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/raftwood/raftwood/bench/internal/peers"
	"github.com/raftwood/raftwood/bench/internal/scenario"
)

//go:embed scenarios/*.yaml
var builtIn embed.FS

// A Scenario is some loads, the systems to put them on, and goals for the results.
type Scenario struct{ s *scenario.Scenario }

// NewScenario returns a few seconds of 1 KiB records at full speed, end to end,
// on the cluster at Config.Brokers.
func NewScenario(name string) *Scenario { return &Scenario{scenario.New(name)} }

// LoadScenario reads a scenario file, or a built-in scenario by its name.
func LoadScenario(name string) (*Scenario, error) {
	file, err := builtIn.Open("scenarios/" + name + ".yaml")
	if err != nil {
		file, err = os.Open(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is no file, nor one of %s", name, strings.Join(BuiltIn(), ", "))
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s, err := scenario.Parse(stem(name), file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Scenario{s}, nil
}

func stem(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

// BuiltIn lists the names of the built-in scenarios.
func BuiltIn() (names []string) {
	files, _ := builtIn.ReadDir("scenarios") // embedded
	for _, file := range files {
		names = append(names, stem(file.Name()))
	}
	return names
}

// Keys yields the name and a line of help for each key of a load.
func Keys() iter.Seq2[string, string] {
	return func(yield func(name, help string) bool) {
		for _, k := range scenario.Keys {
			if !yield(k.Name, k.Help) {
				return
			}
		}
	}
}

// Set replaces the value of one of the [Keys], and sweeps it if there are several.
// It also takes "repeats", "systems", and "set" for topic settings as NAME=VALUE.
func (s *Scenario) Set(key string, values ...string) error { return s.s.Set(key, values...) }

// AddBaseline has another build of the raftwood program take turns with each of the
// scenario's present systems that is built from the clone. It reports whether there is one.
func (s *Scenario) AddBaseline(program string) (bool, error) { return s.s.AddBaseline(program) }

// NeedsBrokers reports whether the scenario runs on the cluster at Config.Brokers.
func (s *Scenario) NeedsBrokers() bool {
	return slices.ContainsFunc(s.s.Systems, func(system scenario.System) bool { return system.Agent == peers.Running })
}

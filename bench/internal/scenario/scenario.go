// Package scenario reads scenarios, and expands their sweeps into loads.
package scenario

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/peers"
	"github.com/raftwood/raftwood/bench/internal/report"
)

const (
	defaultRepeats = 3
	maxPoints      = 1000
)

// Scenario is some loads, the systems to put them on, and goals for the results.
type Scenario struct {
	Name, Title string
	Repeats     int
	Systems     []System
	Goals       []report.Goal

	values   map[string][]string // by key, all valid
	settings map[string]string   // of the topic
}

// A System is an agent, and where its load differs from the scenario's.
type System struct {
	Name    string
	Agent   string   // built in; empty if there is a command
	Program string   // for a built-in agent
	Command []string // of an external agent

	values   map[string]string
	settings map[string]string
}

// New returns the default load, on a running cluster.
func New(name string) *Scenario {
	return &Scenario{
		Name: name, Repeats: defaultRepeats, Systems: []System{{Name: peers.Running, Agent: peers.Running}},
		values: map[string][]string{}, settings: map[string]string{},
	}
}

// Set replaces the values of one of the [Keys], or of "repeats" or "systems".
// For "set" it adds topic settings, each as NAME=VALUE.
func (s *Scenario) Set(name string, values ...string) error {
	if len(values) == 0 {
		return fmt.Errorf("%s has no value", name)
	}
	switch name {
	case "systems":
		return s.choose(values)
	case "repeats":
		n, err := numberIn(1, 100)(strings.Join(values, ","))
		if s.Repeats = int(n); err != nil {
			return fmt.Errorf("repeats must be %w", err)
		}
		return nil
	case "set":
		for i, setting := range values {
			name, value, ok := strings.Cut(setting, "=")
			if !ok {
				return fmt.Errorf("set takes NAME=VALUE, not %q", setting)
			}
			if slices.ContainsFunc(values[:i], func(earlier string) bool { return strings.HasPrefix(earlier, name+"=") }) {
				return fmt.Errorf("set gives %q twice", name)
			}
			s.settings[name] = value
		}
		return nil
	}
	k, ok := findKey(name)
	if !ok {
		return fmt.Errorf("there is no key %q", name)
	}
	for i, value := range values {
		if err := k.set(new(load.Spec), value); err != nil {
			return err
		}
		if slices.Contains(values[:i], value) {
			return fmt.Errorf("%s lists %s twice", name, value)
		}
	}
	s.values[name] = values
	return nil
}

// choose keeps the named systems, and adds those that are built-in agents.
func (s *Scenario) choose(names []string) error {
	var chosen []System
	for i, name := range names {
		name = strings.ToLower(strings.TrimSpace(name))
		at := slices.IndexFunc(s.Systems, func(system System) bool { return system.Name == name })
		switch {
		case slices.ContainsFunc(chosen[:i], func(system System) bool { return system.Name == name }):
			return fmt.Errorf("systems lists %s twice", name)
		case at >= 0:
			chosen = append(chosen, s.Systems[at])
		case slices.Contains(peers.Names(), name):
			chosen = append(chosen, System{Name: name, Agent: name})
		default:
			return fmt.Errorf("systems has %q, which is not in the scenario, nor one of %s", name, strings.Join(peers.Names(), ", "))
		}
	}
	s.Systems = chosen
	return nil
}

// AddBaseline gives each system that would build Raftwood a twin that runs program.
// The twin of "raftwood" is "baseline", and that of "raftwood-cached" is "baseline-cached".
func (s *Scenario) AddBaseline(program string) (added bool, err error) {
	for _, twin := range slices.Clone(s.Systems) {
		if twin.Agent != peers.Raftwood || twin.Program != "" {
			continue
		}
		rest, named := strings.CutPrefix(twin.Name, peers.Raftwood)
		if !named {
			rest = "-" + rest
		}
		twin.Name, twin.Program = "baseline"+rest, program
		if slices.ContainsFunc(s.Systems, func(other System) bool { return other.Name == twin.Name }) {
			return false, fmt.Errorf("%s already has a system named %s", s.Name, twin.Name)
		}
		s.Systems, added = append(s.Systems, twin), true
	}
	return added, nil
}

// A Point is one combination of the swept values.
type Point struct {
	Label string      // such as "size=100 rate=5000"; empty without a sweep
	Specs []load.Spec // by system
}

// Points expands the sweeps, and names the first load that makes no sense.
func (s *Scenario) Points() ([]Point, error) {
	type choice struct {
		label  string
		values map[string]string
	}
	choices := []choice{{values: map[string]string{}}}
	for _, k := range Keys {
		values := s.values[k.Name]
		if len(values) == 0 {
			continue
		}
		if len(choices)*len(values) > maxPoints {
			return nil, fmt.Errorf("the lists make more than %d combinations", maxPoints)
		}
		var wider []choice
		for _, c := range choices {
			for _, value := range values {
				next := choice{c.label, maps.Clone(c.values)}
				if next.values[k.Name] = value; len(values) > 1 {
					next.label = strings.TrimSpace(c.label + " " + k.Name + "=" + strings.TrimSpace(value))
				}
				wider = append(wider, next)
			}
		}
		choices = wider
	}
	points := make([]Point, len(choices))
	for i, c := range choices {
		points[i].Label = c.label
		for _, system := range s.Systems {
			spec, err := specOf(merged(c.values, system.values))
			if err != nil {
				return nil, err
			}
			spec.Settings = merged(s.settings, system.settings)
			points[i].Specs = append(points[i].Specs, spec)
		}
	}
	return points, nil
}

func merged(base, over map[string]string) map[string]string {
	all := maps.Clone(base)
	maps.Copy(all, over)
	return all
}

// A conflict is a value that does not go with the others.
type conflict struct{ key, reason string }

func (c conflict) Error() string { return c.key + " " + c.reason }

func specOf(values map[string]string) (load.Spec, error) {
	spec := load.Default()
	for _, k := range Keys {
		if text, ok := values[k.Name]; ok {
			_ = k.set(&spec, text) // checked when it was set
		}
	}
	if spec.Pattern == load.FanOut && values["groups"] == "" {
		spec.Groups = 3
	}
	if spec.Count > 0 && values["duration"] == "" && spec.Pattern != load.Consume && spec.Pattern != load.Failover {
		spec.Duration = load.MaxDuration
	}
	if spec.ZeroMQ() {
		spec.Mechanism = cmp.Or(spec.Mechanism, load.Null)
		if values["partitions"] == "" {
			spec.Partitions = 1
		}
	}
	return spec, check(spec)
}

// check names a key that does not go with the others.
func check(spec load.Spec) error {
	shared := spec.Pattern == load.PushPull || spec.Pattern == load.Queue
	onlyOne := func(key string) error { return conflict{key, "must be 1 for the " + spec.Pattern + " pattern"} }
	switch {
	case spec.ZeroMQ() && spec.Partitions > 1:
		return onlyOne("partitions")
	case spec.ZeroMQ() && spec.Keys > 0:
		return conflict{"keys", "do not apply to the " + spec.Pattern + " pattern"}
	case spec.Echoed() && spec.SyncCost > 0:
		return conflict{"sync-cost", "does not apply to the " + spec.Pattern + " pattern, which stores nothing"}
	case spec.FloodQuota > 0 && (spec.ZeroMQ() || spec.Client == kafka.Java):
		return conflict{"flood-quota", "does not apply to ZeroMQ or to the java client"}
	case spec.Pattern == load.Pair && spec.Producers > 1:
		return onlyOne("producers")
	case spec.Lossy() && spec.Consumers > 1:
		return conflict{"consumers", "must be 1 for the " + spec.Pattern + " pattern, whose subscribers are counted by groups"}
	case spec.ZeroMQ() && !shared && spec.Consumers > 1:
		return onlyOne("consumers")
	case (shared || spec.Pattern == load.ReqRep || spec.Pattern == load.Pair) && spec.Groups > 1:
		return onlyOne("groups")
	case !shared && spec.Consumers > spec.Partitions:
		return conflict{"consumers", fmt.Sprintf("must be at most the %d partitions", spec.Partitions)}
	case spec.Producers*spec.Partitions*spec.Groups > load.MaxStreams:
		return conflict{"partitions", fmt.Sprintf("times producers times groups must be at most %d", load.MaxStreams)}
	case spec.Pattern == load.Consume && spec.Rate > 0:
		return conflict{"rate", "does not apply to the consume pattern"}
	}
	return nil
}

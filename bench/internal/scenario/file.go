package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/peers"
	"github.com/raftwood/raftwood/bench/internal/report"
)

const maxFileBytes = 1 << 20

// Parse reads a scenario in YAML. An error names the line of the mistake.
func Parse(name string, file io.Reader) (*Scenario, error) {
	limited := &io.LimitedReader{R: file, N: maxFileBytes + 1}
	source, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	documents := yaml.NewDecoder(bytes.NewReader(source))
	var root, second yaml.Node
	err = documents.Decode(&root)
	if err == nil {
		if err = documents.Decode(&second); err == nil {
			err = at(&second, errors.New("a file holds one scenario"))
		}
	}
	switch {
	case limited.N == 0:
		return nil, fmt.Errorf("the file is over %d bytes", maxFileBytes)
	case err != io.EOF:
		return nil, explain(source, err)
	case root.IsZero():
		return nil, errors.New("the file is empty")
	}

	s, nodes := New(name), map[string]*yaml.Node{}
	err = eachEntry(root.Content[0], func(key string, value *yaml.Node) error {
		nodes[key] = value
		return s.read(key, value)
	})
	if err == nil && nodes["goals"] != nil {
		err = eachText(nodes["goals"], s.addGoal) // last, since they name systems
	}
	if err != nil {
		return nil, err
	}
	_, err = s.Points()
	if c, ok := errors.AsType[conflict](err); ok && nodes[c.key] != nil {
		err = at(nodes[c.key], err)
	}
	return s, err
}

// slips are what editors and web pages leave in a file, and YAML's errors do not name.
var slips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("^```"), "a Markdown fence is not YAML; remove it"},
	{regexp.MustCompile(`^ *\t\s*[^\s#]`), "it is indented with a tab; use spaces"},
	{regexp.MustCompile(`^[\s-]*([\w.-]+:?)?\x{a0}`), "it has a no-break space; use an ordinary one"},
}

// explain rewords an error in the syntax of source.
func explain(source []byte, err error) error {
	for i, line := range bytes.Split(source, []byte("\n")) {
		for _, slip := range slips {
			if slip.pattern.Match(line) {
				return fmt.Errorf("line %d: %s", i+1, slip.cause)
			}
		}
	}
	if strings.HasPrefix(err.Error(), "yaml: found ") { // the library names every line but the first
		return fmt.Errorf("line 1: %w", err)
	}
	return err
}

func (s *Scenario) read(key string, node *yaml.Node) (err error) {
	switch {
	case key == "goals":
		return nil
	case key == "title":
		s.Title, err = text(node)
		return err
	case key == "set":
		return readSettings(node, s.settings)
	case key == "systems" && node.Kind == yaml.MappingNode:
		s.Systems = nil
		if err := eachEntry(node, s.addSystem); err != nil || len(s.Systems) > 0 {
			return err
		}
		return errors.New("systems has no value")
	}
	// Each value is tried alone, so that a bad one is named with its own line.
	var values []string
	if err := eachText(node, func(value string) error {
		if values = append(values, value); len(values) > maxPoints {
			return fmt.Errorf("a list has at most %d values", maxPoints)
		}
		return s.Set(key, value)
	}); err != nil {
		return err
	}
	return s.Set(key, values...)
}

var systemName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,39}$`)

func (s *Scenario) addSystem(name string, node *yaml.Node) error {
	if !systemName.MatchString(name) {
		return fmt.Errorf("a system's name has up to 40 letters, digits, dots and hyphens, unlike %q", name)
	}
	system := System{Name: name, values: map[string]string{}, settings: map[string]string{}}
	if node.Tag != "!!null" {
		if err := eachEntry(node, system.read); err != nil {
			return err
		}
	}
	if system.Command == nil && system.Agent == "" {
		system.Agent = name
	}
	switch {
	case system.Command != nil && system.Agent+system.Program != "":
		return fmt.Errorf("%s has a command, so it takes no agent or program", name)
	case system.Command == nil && !slices.Contains(peers.Names(), system.Agent):
		return fmt.Errorf("%s needs a command, or one of these as its agent: %s", name, strings.Join(peers.Names(), ", "))
	}
	s.Systems = append(s.Systems, system)
	return nil
}

func (s *System) read(key string, node *yaml.Node) error {
	switch key {
	case "set":
		return readSettings(node, s.settings)
	case "command":
		return eachText(node, func(word string) error {
			s.Command = append(s.Command, word)
			return nil
		})
	}
	value, err := text(node)
	switch k, known := findKey(key); {
	case err != nil:
		return err
	case key == "agent":
		s.Agent = strings.ToLower(value)
	case key == "program":
		s.Program = value
	case !known:
		return fmt.Errorf("a system has no key %q", key)
	default:
		s.values[key] = value
		return k.set(new(load.Spec), value)
	}
	return nil
}

func (s *Scenario) addGoal(text string) error {
	var systems []string
	for _, system := range s.Systems {
		systems = append(systems, system.Name)
	}
	goal, err := report.ParseGoal(text, systems)
	s.Goals = append(s.Goals, goal)
	return err
}

func readSettings(node *yaml.Node, into map[string]string) error {
	return eachEntry(node, func(name string, value *yaml.Node) (err error) {
		into[name], err = text(value)
		return err
	})
}

type lineError struct {
	line int
	error
}

// at gives err the node's line, unless it has one from deeper down.
func at(node *yaml.Node, err error) error {
	if _, placed := errors.AsType[lineError](err); placed || err == nil {
		return err
	}
	return lineError{node.Line, fmt.Errorf("line %d: %w", node.Line, err)}
}

// eachEntry visits a mapping, with its keys in lower case.
func eachEntry(node *yaml.Node, visit func(key string, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode {
		return at(node, errors.New("expected lines of the form key: value"))
	}
	seen := map[string]bool{}
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := strings.ToLower(entry[0].Value), entry[1]
		if seen[key] {
			return at(entry[0], fmt.Errorf("%q is given twice", key))
		}
		if seen[key] = true; value.Alias != nil {
			value = value.Alias
		}
		if err := visit(key, value); err != nil {
			return at(entry[0], err)
		}
	}
	return nil
}

// eachText visits one value, or those of a list.
func eachText(node *yaml.Node, visit func(string) error) error {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		value, err := text(item)
		if err == nil {
			err = visit(value)
		}
		if err != nil {
			return at(item, err)
		}
	}
	return nil
}

func text(node *yaml.Node) (string, error) {
	if node.Alias != nil {
		node = node.Alias
	}
	// YAML would take the mechanism null for no value.
	if node.Kind != yaml.ScalarNode || node.Tag == "!!null" && !strings.EqualFold(node.Value, load.Null) {
		return "", errors.New("expected one value")
	}
	return node.Value, nil
}

package docs

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/internal/cli"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

var update = flag.Bool("update", false, "rewrite the generated tables in the docs")

// generatedBlock matches a part of a page that is written from the code.
var generatedBlock = regexp.MustCompile(`(?s)<!-- generated: (.+?) -->\n.*?<!-- end -->`)

func TestGeneratedTablesAreCurrent(t *testing.T) {
	blocks := commandBlocks(cli.Command())
	blocks["topic settings"] = settingsTable("Meaning", topic.Table, topic.Setting.HasEffect)
	blocks["topic settings without effect"] = settingsTable("Why it has no effect", topic.Table, func(s topic.Setting) bool { return !s.HasEffect() })
	blocks["group settings"] = settingsTable("Meaning", topic.GroupTable, func(topic.Setting) bool { return true })
	blocks["cluster settings"] = settingsTable("Meaning", topic.ClusterTable, func(topic.Setting) bool { return true })
	blocks["cluster defaults"] = defaultsTable()

	placed := map[string]bool{}
	for path, page := range readAll(t, repository, ".md") {
		current := generatedBlock.ReplaceAllStringFunc(page, func(old string) string {
			name := generatedBlock.FindStringSubmatch(old)[1]
			if placed[name] = true; blocks[name] == "" {
				t.Errorf("%s has a block for %q, which the code does not generate", path, name)
				return old
			}
			return fmt.Sprintf("<!-- generated: %s -->\n%s\n<!-- end -->", name, blocks[name])
		})
		switch {
		case current == page:
		case !*update:
			t.Errorf("%s is stale; regenerate its tables with: go test ./test/docs -run Generated -update", path)
		default:
			if err := os.WriteFile(filepath.Join(repositoryDir, path), []byte(current), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	for name := range blocks {
		if !placed[name] {
			t.Errorf("no page has these two lines; add them, and run this test with -update:\n<!-- generated: %s -->\n<!-- end -->", name)
		}
	}
}

// markdownTable returns a table whose first row is the header.
func markdownTable(rows [][]string) string {
	var text strings.Builder
	for i, cells := range rows {
		for _, cell := range cells {
			fmt.Fprintf(&text, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
		}
		text.WriteString("|\n")
		if i == 0 {
			text.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
		}
	}
	return text.String()
}

func settingsTable(lastHeading string, settings []topic.Setting, include func(topic.Setting) bool) string {
	rows := [][]string{{"Setting", "Default", "Values", lastHeading}}
	for _, s := range settings {
		if include(s) {
			rows = append(rows, []string{"`" + s.Name + "`", s.Default, s.Values.Text, s.Doc})
		}
	}
	return markdownTable(rows)
}

func defaultsTable() string {
	rows := [][]string{{"Cluster setting", "Topic setting", "Default"}}
	for _, s := range topic.Table {
		rows = append(rows, []string{"`" + s.ClusterName() + "`", "`" + s.Name + "`", s.Default})
	}
	return markdownTable(rows)
}

// leaves returns the commands below cmd, at any depth, that have none below them.
func leaves(cmd *cobra.Command) (found []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		if sub.HasSubCommands() {
			found = append(found, leaves(sub)...)
		} else {
			found = append(found, sub)
		}
	}
	return found
}

// commandBlocks returns the list of top-level commands, and a block for each of them.
func commandBlocks(root *cobra.Command) map[string]string {
	blocks := map[string]string{}
	index := [][]string{{"Command", "What it does"}}
	for _, cmd := range root.Commands() {
		index = append(index, []string{fmt.Sprintf("[`%s`](#%[1]s)", cmd.Name()), cmd.Short})
		blocks[cmd.CommandPath()] = commandBlock(cmd)
	}
	blocks["commands"] = markdownTable(index)
	return blocks
}

// commandBlock lists a command's subcommands, if it has any, and then their flags.
// A flag that several subcommands define alike gets one row.
func commandBlock(cmd *cobra.Command) string {
	var tables []string
	if cmd.HasSubCommands() {
		rows := [][]string{{"Command", "What it does"}}
		for _, sub := range leaves(cmd) {
			rows = append(rows, []string{"`" + strings.TrimPrefix(sub.Parent().CommandPath(), cmd.Root().Name()+" ") + " " + sub.Use + "`", sub.Short})
		}
		tables = append(tables, markdownTable(rows))
	}

	var flags []flagRow
	users := map[flagRow][]string{}
	subcommandsHaveFlags := false
	for _, c := range append([]*cobra.Command{cmd}, leaves(cmd)...) {
		c.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Name == "brokers" || f.Name == "credentials" { // the page describes them once, for all commands
				return
			}
			row := describeFlag(f)
			if !slices.Contains(flags, row) {
				flags = append(flags, row)
			}
			users[row] = append(users[row], "`"+strings.TrimPrefix(c.CommandPath(), cmd.CommandPath()+" ")+"`")
			subcommandsHaveFlags = subcommandsHaveFlags || c != cmd
		})
	}
	rows := [][]string{{"Flag", "For", "Default", "Meaning"}}
	for _, f := range flags {
		rows = append(rows, []string{f.syntax, strings.Join(users[f], ", "), f.byDefault, f.meaning})
	}
	if !subcommandsHaveFlags {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 1, 2)
		}
	}
	if len(flags) > 0 {
		tables = append(tables, markdownTable(rows))
	}
	return strings.Join(tables, "\n")
}

type flagRow struct{ syntax, byDefault, meaning string }

var (
	// statedDefault matches the end of a help text that explains the flag's default in words.
	statedDefault = regexp.MustCompile(` \((?:default: (.+)|(required))\)$`)
	// literal matches the words of a help text that Markdown should show as code.
	literal = regexp.MustCompile(`--[a-z-]+|RAFTWOOD_\w*|\$\w+|~/[\w./]+|\\t`)
)

func describeFlag(f *pflag.Flag) flagRow {
	value, usage := pflag.UnquoteUsage(f)
	row := flagRow{syntax: "`" + strings.TrimSpace("--"+f.Name+" "+value) + "`"}
	if f.Shorthand != "" {
		row.syntax += ", `-" + f.Shorthand + "`"
	}
	usage = literal.ReplaceAllString(usage, "`$0`")
	if stated := statedDefault.FindStringSubmatch(usage); stated != nil {
		row.byDefault, usage = stated[1]+stated[2], strings.TrimSuffix(usage, stated[0])
	} else if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
		row.byDefault = "`" + f.DefValue + "`"
	}
	row.meaning = usage
	return row
}

package docs

import (
	"regexp"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/cli"
)

func TestPagesNameTestsThatExist(t *testing.T) {
	defined := map[string]bool{}
	definition := regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
	for _, source := range readAll(t, repository, "_test.go") {
		for _, match := range definition.FindAllStringSubmatch(source, -1) {
			defined[match[1]] = true
		}
	}
	mention := regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w+`)
	for page, text := range readAll(t, repository, ".md") {
		if page == "docs/reference/kafka.md" { // it names franz-go's tests
			continue
		}
		for _, name := range mention.FindAllString(text, -1) {
			if !defined[name] {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
	}
}

func TestPagesNameCommandsAndFlagsThatExist(t *testing.T) {
	root := cli.Command()
	root.InitDefaultCompletionCmd()
	// An invocation starts a line or a code span, or follows a prompt or a pipe.
	invocation := regexp.MustCompile("(?m)(?:^|`|\\$ |\\| )raftwood ([a-z][^`|#\n]*)")
	for page, text := range readAll(t, repository, ".md") {
		for _, match := range invocation.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", " "), -1) {
			cmd, args, err := root.Find(strings.Fields(match[1]))
			if err != nil || cmd.HasSubCommands() && len(args) > 0 && !strings.HasPrefix(args[0], "-") {
				t.Errorf("%s has %q, which is no command", page, "raftwood "+match[1])
				continue
			}
			for _, arg := range args {
				if name, isFlag := strings.CutPrefix(arg, "--"); isFlag && cmd.Flag(name) == nil {
					t.Errorf("%s gives %s the flag %s, which it does not have", page, cmd.CommandPath(), arg)
				}
			}
		}
	}
}

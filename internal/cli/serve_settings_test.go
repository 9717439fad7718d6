package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/internal/base/settings"
)

// flagAfter runs serve as far as its settings, and returns the value of one flag.
func flagAfter(t *testing.T, name string, args ...string) (value string) {
	t.Helper()
	cmd := serveCommand()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed(name) {
			value = cmd.Flag(name).Value.String()
		}
		return nil
	}
	withSettings(cmd).SetArgs(append([]string{}, args...))
	if err := cmd.Execute(); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestEveryServeFlagHasThreeSources(t *testing.T) {
	serveCommand().Flags().VisitAll(func(f *pflag.Flag) {
		t.Run(f.Name, func(t *testing.T) {
			values := map[string][2]string{"bool": {"true", "false"}, "duration": {"7s", "8s"}}[f.Value.Type()]
			if words := strings.Split(f.Value.Type(), "|"); len(words) > 1 {
				values = [2]string(words)
			}
			if values[0] == "" {
				values = [2]string{"7", "8"}
			}
			file := filepath.Join(t.TempDir(), "serve.conf")
			if err := os.WriteFile(file, []byte(f.Name+" = "+values[0]), 0o600); err != nil {
				t.Fatal(err)
			}
			expect := func(source, want string, args ...string) {
				t.Helper()
				if got := flagAfter(t, f.Name, append(args, "--config", file)...); strings.Trim(got, "[]") != want {
					t.Errorf("from %s: got %q, want %q", source, got, want)
				}
			}
			expect("the file", values[0])
			t.Setenv(settings.Variable(settings.BrokerPrefix, f.Name), values[1])
			expect("the environment", values[1])
			expect("the flag", values[0], "--"+f.Name+"="+values[0])
		})
	})
}

func TestIDWithLeadingZeroIsDecimal(t *testing.T) {
	if got := flagAfter(t, "id", "--id", "010"); got != "10" {
		t.Errorf("--id 010 gave %s", got)
	}
}

func TestDeployedFilesNameRealFlags(t *testing.T) {
	flags := serveCommand().Flags()
	variable := regexp.MustCompile(`RAFTWOOD_(\w+)(?:: |=)"?([^"\s]+)`)
	for file, setting := range map[string]*regexp.Regexp{
		"raftwood.conf": regexp.MustCompile(`(?m)^#?([\w-]+) = (.*)`), "compose.yaml": variable, "Dockerfile": variable,
	} {
		text, err := os.ReadFile(filepath.Join("../../deploy", file))
		found := setting.FindAllStringSubmatch(string(text), -1)
		if len(found) == 0 {
			t.Errorf("%s has no settings: %v", file, err)
		}
		for _, match := range found {
			if err := flags.Set(strings.ReplaceAll(strings.ToLower(match[1]), "_", "-"), match[2]); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	}
}

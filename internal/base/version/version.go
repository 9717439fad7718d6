// Package version is the "version" subcommand of both programs.
package version

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/release"
)

// build is what the Go toolchain recorded in a program. Only one that was built
// in a git clone has a commit.
type build struct {
	Version   string         `json:"version"`
	Commit    *string        `json:"commit"`
	Committed *string        `json:"committed"`
	Modified  bool           `json:"modified"`
	Go        string         `json:"go"`
	Platform  string         `json:"platform"`
	Formats   map[string]int `json:"formats"`
}

// describe takes nil for a program without build information.
func describe(info *debug.BuildInfo) build {
	info = cmp.Or(info, new(debug.BuildInfo))
	b := build{
		Version: release.VersionIn(info),
		Go:      runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Formats: formats.All(),
	}
	for _, s := range info.Settings {
		switch s.Key {
		case "vcs.revision":
			b.Commit = &s.Value
		case "vcs.time":
			b.Committed = &s.Value
		case "vcs.modified":
			b.Modified = s.Value == "true"
		}
	}
	return b
}

func (b build) text(program string) string {
	lines := []string{program + " " + b.Version}
	if b.Commit != nil {
		commit := "commit   " + *b.Commit
		if b.Committed != nil {
			commit += " of " + *b.Committed
		}
		if b.Modified {
			commit += ", with changes"
		}
		lines = append(lines, commit)
	}
	var numbers []string
	for _, name := range slices.Sorted(maps.Keys(b.Formats)) {
		numbers = append(numbers, fmt.Sprintf("%s=%d", name, b.Formats[name]))
	}
	lines = append(lines, "built    with "+b.Go+" for "+b.Platform, "formats  "+strings.Join(numbers, " "))
	return strings.Join(lines, "\n") + "\n"
}

// AddTo gives a program a version subcommand and a --version flag.
func AddTo(root *cobra.Command) {
	info, _ := debug.ReadBuildInfo()
	b := describe(info)
	// Defined here, or cobra would also take -v for it.
	root.Version = b.Version
	root.Flags().Bool("version", false, "print the version")

	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Show this program's version, and those of the formats that it writes",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(b)
		}
		_, err := io.WriteString(cmd.OutOrStdout(), b.text(root.Name()))
		return err
	}
	root.AddCommand(cmd)
}

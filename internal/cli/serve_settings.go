package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/internal/base/settings"
)

const configFlag = "config"

// notForServe matches the variables of clients and of tests, the one without a flag,
// and those that Kubernetes sets for a service whose name starts with "raftwood".
var notForServe = regexp.MustCompile(`^(` + settings.ClientPrefix + `|RAFTWOOD_TEST_|` + adminPasswordVariable + `=|` +
	`\w+_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_\w+)=|\w+_PORT=(tcp|udp)://)`)

// withSettings lets every flag of cmd also come from an environment variable or,
// failing that, from a file. It must be called after the last flag is defined.
func withSettings(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	var keys []string
	flags.VisitAll(func(f *pflag.Flag) {
		keys = append(keys, f.Name)
		if slices.Contains([]string{"int", "int32", "int64"}, f.Value.Type()) {
			f.Value = decimal{f.Value}
		}
	})
	flags.String(configFlag, "", "`FILE` of settings, with a line such as \"id = 1\" for each")
	cmd.Long += `

Every flag can also be an environment variable, such as RAFTWOOD_COPY_RATE, or a
line in the --config file. A flag wins over a variable, and that over the file.`

	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		used, err := applySettings(flags, keys, os.Environ())
		if err != nil {
			return err
		}
		return withSources(run(cmd, args), used)
	}
	return cmd
}

// applySettings fills the flags that were not given, and returns the entries that it used.
func applySettings(flags *pflag.FlagSet, keys, environ []string) (used []settings.Entry, err error) {
	apply := func(entries []settings.Entry) error {
		for _, e := range entries {
			if flags.Changed(e.Key) {
				continue
			}
			if err := setFlag(flags.Lookup(e.Key), e.Value); err != nil {
				return fmt.Errorf("%s: bad value %q for %s: %w", e.Source, e.Value, e.Key, err)
			}
			used = append(used, e)
		}
		return nil
	}
	entries, err := settings.FromEnv(slices.DeleteFunc(environ, notForServe.MatchString), settings.BrokerPrefix, slices.Concat(keys, []string{configFlag}))
	if err == nil {
		err = apply(entries)
	}
	if path := flags.Lookup(configFlag).Value.String(); err == nil && path != "" {
		if entries, err = settings.ReadFile(path, keys); err != nil {
			return nil, err
		}
		err = apply(entries)
	}
	return used, err
}

func setFlag(f *pflag.Flag, value string) error {
	switch {
	case value == "" && !slices.Contains([]string{"", "[]"}, f.DefValue):
		return errors.New("it is empty")
	case strings.HasPrefix(value, "~/"):
		return errors.New("only a shell knows ~, so write the whole path")
	case f.Value.Type() == "bool":
		if f.Value.Set(strings.ToLower(value)) != nil {
			return errors.New("expected true or false")
		}
	default:
		if err := f.Value.Set(value); err != nil {
			return err
		}
	}
	f.Changed = true
	return nil
}

// withSources adds to err the file line or variable of each setting that it mentions, by flag
// name or by value. Bare numbers and booleans are not matched, since they would match by chance.
func withSources(err error, used []settings.Entry) error {
	if err == nil {
		return nil
	}
	mentions := func(word string) bool {
		found, _ := regexp.MatchString(`(^|[\s"(])`+regexp.QuoteMeta(word)+`($|[\s")/]|[:,;](\s|$))`, err.Error())
		return found
	}
	var sources []string
	for _, e := range used {
		_, notNumber := strconv.Atoi(e.Value)
		_, notBool := strconv.ParseBool(e.Value)
		if mentions("--"+e.Key) || e.Value != "" && (notNumber != nil && notBool != nil && mentions(e.Value) || mentions(strconv.Quote(e.Value))) {
			sources = append(sources, e.Key+" is from "+e.Source)
		}
	}
	if sources == nil {
		return err
	}
	return fmt.Errorf("%w (%s)", err, strings.Join(sources, ", "))
}

// decimal is a whole number that pflag may not read as octal: 010 is ten.
type decimal struct{ pflag.Value }

func (d decimal) Set(text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return errors.New("expected a whole number")
	}
	if err != nil || d.Value.Set(strconv.FormatInt(n, 10)) != nil {
		return errors.New("it is out of range")
	}
	return nil
}

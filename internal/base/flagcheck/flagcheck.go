// Package flagcheck refuses command lines of which cobra would silently ignore a part.
package flagcheck

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Repeats returns an error if args give a flag that takes one value twice, or a
// switch both ways. It sets no flag, and leaves every other mistake to cobra.
func Repeats(root *cobra.Command, args []string) (repeat error) {
	cmd, rest, err := root.Find(args)
	if err != nil {
		return nil
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.AddFlagSet(cmd.LocalFlags())
	flags.AddFlagSet(cmd.InheritedFlags())
	given := map[string]string{}
	_ = flags.ParseAll(rest, func(f *pflag.Flag, value string) error {
		_, isList := f.Value.(pflag.SliceValue)
		isSwitch := f.NoOptDefVal != ""
		if earlier, again := given[f.Name]; again && !isList && (!isSwitch || value != earlier) {
			repeat = fmt.Errorf("--%s is given more than once, but takes one value; see '%s --help'", f.Name, cmd.CommandPath())
		}
		given[f.Name] = value
		return repeat
	})
	return repeat
}

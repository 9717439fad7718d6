package flagcheck

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestRepeats(t *testing.T) {
	for line, refused := range map[string]string{
		"sub --key a --key b":           "--key",
		"sub --key a --key a":           "--key",
		"sub -ka x --key=b":             "--key",
		"--shared a sub --shared b":     "--shared",
		"sub --on --on=false":           "--on",
		"sub --on --on":                 "",
		"sub --list a --list b":         "",
		"sub --key --key":               "",
		"sub --key a -- --key b":        "",
		"sub --unknown --key a --key b": "",
		"sub --help":                    "",
	} {
		root, sub := &cobra.Command{Use: "root"}, &cobra.Command{Use: "sub"}
		root.AddCommand(sub)
		root.PersistentFlags().String("shared", "", "")
		key := sub.Flags().StringP("key", "k", "", "")
		sub.Flags().Bool("on", false, "")
		list := sub.Flags().StringSlice("list", nil, "")
		err := Repeats(root, strings.Fields(line))
		if (err != nil) != (refused != "") || err != nil && !strings.HasPrefix(err.Error(), refused+" is given more than once") {
			t.Errorf("%s: got %v", line, err)
		}
		if *key != "" || *list != nil {
			t.Errorf("%s: a flag was set", line)
		}
	}
}

package cli

import (
	"strings"
	"testing"
)

func TestAPasswordAsEditorsSaveIt(t *testing.T) {
	const want = "hush hush"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(want+"\r\n", ""), "\x00") + "\x00"
	for _, saved := range []string{want, want + "\n", want + "\r\n", "\ufeff" + want + "\r\n\r\n", "\n" + want, utf16} {
		if got, err := readPassword(strings.NewReader(saved)); got != want || err != nil {
			t.Errorf("%q gave %q, %v", saved, got, err)
		}
	}
	for _, bad := range []string{"", "hush", want + " \n", want + "\nmore", want + "\xe9", strings.Repeat(want, 1000)} {
		if _, err := readPassword(strings.NewReader(bad)); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%.30q gave %v", bad, err)
		}
	}
}

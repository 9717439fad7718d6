package topic

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestManualListsEverySetting(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reference/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	const header = "| Setting | Default | Values | %s |\n|---|---|---|---|\n"
	tables := map[bool]string{true: fmt.Sprintf(header, "Meaning"), false: fmt.Sprintf(header, "Why it has no effect")}
	for _, s := range Table {
		tables[s.HasEffect()] += fmt.Sprintf("| `%s` | %s | %s | %s |\n", s.Name, s.Default, s.Values.Text, s.Doc)
	}
	for _, table := range tables {
		if !strings.Contains(string(manual), table+"\n") {
			t.Errorf("docs/reference/settings.md should have this table:\n%s", table)
		}
	}
}

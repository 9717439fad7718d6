package client_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestDefaultGroupNamesTheProgram(t *testing.T) {
	t.Parallel()
	output := func(name string, args ...string) string {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s %v: %v\n%s", name, args, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	const path = "github.com/raftwood/raftwood/internal/client/testdata/named"
	for built, want := range map[string]string{"./testdata/named": path, "./testdata/named/main.go": path + "/main.go"} {
		if got := output("go", "run", built); got != want+" <nil>" {
			t.Errorf("built from %s, it printed %q, want %q", built, got, want)
		}
	}

	// With an overlay, the program is built from a file that is not there when it runs.
	dir := t.TempDir()
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "program.exe")
	if err := os.WriteFile(overlay, []byte(`{"Replace": {"testdata/named/gone.go": "testdata/named/main.go"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	output("go", "build", "-overlay", overlay, "-o", program, "./testdata/named/gone.go")
	if got := output(program); !strings.Contains(got, "no package path") {
		t.Errorf("away from its source, it printed %q", got)
	}
}

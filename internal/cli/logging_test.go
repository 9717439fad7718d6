package cli

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestJSONLogsGiveValuesAsPeopleReadThem(t *testing.T) {
	var out strings.Builder
	cmd := new(cobra.Command)
	cmd.SetErr(&out)
	logger := addLogFlags(cmd, "info")
	if err := cmd.ParseFlags([]string{"--log-format", "json", "--log-level", "DEBUG"}); err != nil {
		t.Fatal(err)
	}
	logger().Debug("closed", "after", 1500*time.Millisecond, "client", &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1), Port: 9}, "cause", errors.New("a\nb"), "broker", 3)
	want := `"level":"DEBUG","msg":"closed","after":"1.5s","client":"10.0.0.1:9","cause":"a\nb","broker":3}` + "\n"
	if !strings.HasSuffix(out.String(), want) {
		t.Errorf("logged %s, want it to end with %s", out.String(), want)
	}
}

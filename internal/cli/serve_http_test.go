package cli

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/raftwood/raftwood/test/rig/webtest"
)

// get STATUS ADDR PATH [HEADER VALUE]... expects a status, and prints the body.
func getHTTP(ts *testscript.TestScript, _ bool, args []string) {
	status, err := strconv.Atoi(args[0])
	ts.Check(err)
	t := scriptTB{ts.Value(testKey).(testing.TB), ts}
	fmt.Fprint(ts.Stdout(), webtest.Port{Addr: args[1]}.Expect(t, args[2], status, args[3:]...).Body)
}

package proctest

import (
	"os/exec"
	"syscall"
)

// DieWithParent has cmd killed when the test binary ends. One that times out or panics runs no cleanup.
func DieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

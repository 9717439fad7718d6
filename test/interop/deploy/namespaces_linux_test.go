//go:build interop

package deploy

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/proctest"
)

// programVariable has the path of raftwood, once the tests are in their namespaces.
const programVariable = "RAFTWOOD_TEST_PROGRAM"

// unavailable is why the tests cannot run here.
var unavailable error

func isolated(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// TestMain runs the tests again as the containers' host, which has no other network.
func TestMain(m *testing.M) {
	if os.Getenv(programVariable) == "" {
		probe := "ip link add b0 type bridge && ip link add v0 type veth peer name v1 && mount -t tmpfs none /run && nsenter -V && setpriv -V"
		if out, err := isolated(exec.Command("sh", "-c", probe)).CombinedOutput(); err != nil {
			unavailable = fmt.Errorf("%w: %s", err, out)
		} else if err := runAsHost(); err != nil {
			fmt.Println(err)
			os.Exit(1)
		} else {
			return
		}
	}
	m.Run()
}

func runAsHost() error {
	program, err := proctest.Build()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "raftwood-deploy")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "raftwood")
	if err := os.WriteFile(path, program, 0o755); err != nil {
		return err
	}
	cmd := isolated(exec.Command(os.Args[0], os.Args[1:]...))
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), programVariable+"="+path), os.Stdout, os.Stderr
	return cmd.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns all that a command prints, and fails the test if it fails.
func run(t *testing.T, input string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

func write(t *testing.T, path, content string) string {
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// A network is a bridge, whose names only its containers know.
type network struct {
	t     *testing.T
	hosts string // the containers' /etc/hosts
}

func address(container int) string { return fmt.Sprint("10.0.0.", container+2) }

// newNetwork takes the names of each container, and one by which the host knows itself.
func newNetwork(t *testing.T, names []string, outside string) network {
	if unavailable != nil {
		t.Skip("cannot make network namespaces: ", unavailable)
	}
	inside := ""
	for i, name := range names {
		inside += address(i) + " " + name + "\n"
	}
	own := write(t, filepath.Join(t.TempDir(), "hosts"), "127.0.0.1 "+outside+"\n")
	run(t, "", "sh", "-ec", `mount --bind "$0" /etc/hosts; ip link set lo up
		ip link add br0 up type bridge; ip address add 10.0.0.1/24 dev br0`, own)
	t.Cleanup(func() { must(t, exec.Command("sh", "-ec", "ip link delete br0; umount /etc/hosts").Run()) })
	return network{t, write(t, filepath.Join(t.TempDir(), "hosts"), inside)}
}

// A container is a broker's process id.
type container string

// start runs raftwood as the image's user. mounts gives the folder to copy to each path,
// under /var/lib or /run.
func (n network) start(index int, env []string, mounts map[string]string, args ...string) container {
	script := `mount -t tmpfs none /var/lib; mount -t tmpfs none /run; mount --bind "$0" /etc/hosts
		mkdir /run/bin; cp "$` + programVariable + `" /run/bin; read -r _
		ip link set lo up; ip address add ` + address(index) + "/24 dev eth0; ip link set eth0 up\n"
	for path, from := range mounts {
		script += fmt.Sprintf("mkdir -p %[1]q; cp -R %[2]q/. %[1]q; chown -R 65532 %[1]q\n", path, from)
	}
	script += `exec setpriv --reuid 65532 --regid 65532 --clear-groups --pdeathsig KILL /run/bin/raftwood "$@"`
	cmd := isolated(exec.CommandContext(n.t.Context(), "sh", append([]string{"-ec", script, n.hosts}, args...)...))
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), n.t.Output()
	wired, err := cmd.StdinPipe()
	must(n.t, err)
	must(n.t, cmd.Start())
	n.t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it
	pid := strconv.Itoa(cmd.Process.Pid)
	run(n.t, "", "ip", "link", "add", "v"+pid, "up", "master", "br0", "type", "veth", "peer", "name", "eth0", "netns", pid)
	_, err = fmt.Fprintln(wired)
	must(n.t, err)
	return container(pid)
}

// raftwood returns the command line that runs it in the container.
func (c container) raftwood(args ...string) []string {
	return append([]string{"nsenter", "--target", string(c), "--net", "--mount", os.Getenv(programVariable)}, args...)
}

func onHost(args ...string) []string { return append([]string{os.Getenv(programVariable)}, args...) }

// publish forwards a port of the host to a container's.
func (n network) publish(from string, container int, port string) {
	l, err := net.Listen("tcp", from)
	must(n.t, err)
	n.t.Cleanup(func() { l.Close() })
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			go func() {
				defer client.Close()
				if broker, err := net.Dial("tcp", net.JoinHostPort(address(container), port)); err == nil {
					go func() { _, _ = io.Copy(broker, client); broker.Close() }()
					_, _ = io.Copy(client, broker)
				}
			}()
		}
	}()
}

// exchange has each side write to every broker, and the other read that in a group.
// A side turns arguments into a command line.
func exchange(t *testing.T, inside, outside func(args ...string) []string) {
	run(t, "", outside("topic", "create", "both", "--partitions", "3")...)
	for i, sides := range [][2]func(...string) []string{{inside, outside}, {outside, inside}} {
		for p := range 3 {
			run(t, fmt.Sprintf("record-%d-%d\n", i, p), sides[0]("produce", "both", "--partition", strconv.Itoa(p))...)
		}
		got := run(t, "", sides[1]("consume", "both", "--group", fmt.Sprint("g", i), "--from", "start", "--until-end")...)
		if strings.Count(got, "record-") != 3*(i+1) {
			t.Errorf("side %d read:\n%s", 1-i, got)
		}
	}
}

func expect(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

//go:build postgres

package main

import (
	"cmp"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// postgres is a server of the test's own, which listens only on a socket in its folder.
type postgres struct {
	t        *testing.T
	bin, dir string
	owner    *syscall.Credential // nil unless the test runs as root, which PostgreSQL refuses
	server   *exec.Cmd
	exited   chan struct{}
	conn     *pgx.Conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startPostgres(t *testing.T) *postgres {
	bins, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(bins) == 0 {
		t.Fatal("Debian's package postgresql is not installed")
	}
	dir, err := os.MkdirTemp("", "postgres") // no other user can enter t.TempDir
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	p := &postgres{t: t, bin: filepath.Dir(bins[0]), dir: dir}
	if os.Getuid() == 0 {
		nobody, err := user.Lookup("nobody")
		must(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		must(t, os.Chown(dir, uid, gid))
	}
	if out, err := p.command("initdb", "--no-sync", "--auth=trust", "--username=shop", "--locale=C").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Cleanup(func() {
		if p.server != nil {
			_ = p.server.Process.Signal(syscall.SIGQUIT) // after which it frees its shared memory
			<-p.exited
		}
	})
	p.start()
	return p
}

func (p *postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, program), append(args, "-D", filepath.Join(p.dir, "data"))...)
	proctest.DieWithParent(cmd)
	cmd.Dir, cmd.SysProcAttr = p.dir, cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Credential = p.owner
	return cmd
}

func (p *postgres) url() string { return "user=shop dbname=postgres port=5432 host=" + p.dir }

// start tries again if the server exits, as it does while a killed process still holds its memory.
// Only processes are killed, so what is written needs no sync.
func (p *postgres) start() {
	launch := func() {
		server, exited := p.command("postgres", "-k", p.dir, "-p", "5432", "-h", "", "-c", "fsync=off", "-c", "shared_buffers=8MB"), make(chan struct{})
		must(p.t, server.Start())
		p.server, p.exited = server, exited
		go func() { _ = server.Wait(); close(exited) }()
	}
	launch()
	wait.For(p.t, "PostgreSQL to serve", func() (serving bool) {
		select {
		case <-p.exited:
			launch()
		default:
		}
		var err error
		p.conn, err = pgx.Connect(p.t.Context(), p.url())
		return err == nil
	})
}

// kill sends SIGKILL to the server and all its children.
func (p *postgres) kill() {
	children := column[int](p, "SELECT pid FROM pg_stat_activity")
	must(p.t, p.server.Process.Kill())
	for _, pid := range children {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended already
	}
	<-p.exited
	_ = p.conn.Close(p.t.Context())
}

func column[T any](p *postgres, query string) []T {
	rows, err := p.conn.Query(p.t.Context(), query)
	must(p.t, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	must(p.t, err)
	return values
}

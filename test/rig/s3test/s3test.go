// Package s3test runs a real S3 server, SeaweedFS, on loopback for tests and benchmarks.
package s3test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/connect"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// Bucket is the one bucket of a Server.
const Bucket = "raftwood"

// programVariable names the program, if it is not the weed on the PATH.
const programVariable = "RAFTWOOD_TEST_WEED"

// Server is a running SeaweedFS that takes only signed requests.
type Server struct {
	Addr                 string // HOST:PORT of S3, over plain HTTP
	AccessKey, SecretKey string
	CredentialsFile      string
	Dir                  string // holds its data
	exited               <-chan struct{}
}

// Start returns once the server stores objects, which takes over 15 s of its timers. It is killed
// and its data deleted when t ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s := Launch(t)
	s.Await(t)
	return s
}

// Launch is Start without the wait.
func Launch(t testing.TB) *Server {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv(programVariable), "weed"))
	if err != nil {
		t.Fatalf("SeaweedFS is needed; put weed on the PATH, or name it in %s: %v", programVariable, err)
	}
	dir := t.TempDir()
	s := &Server{Dir: dir, Addr: proctest.ReserveAddr(t), AccessKey: rand.Text(), SecretKey: rand.Text() + "/+"}
	s.CredentialsFile = write(t, dir, "credentials", fmt.Sprintf("access-key = %s\nsecret-key = %s\n", s.AccessKey, s.SecretKey))
	identities := write(t, dir, "s3.json", fmt.Sprintf(
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, s.AccessKey, s.SecretKey))

	args := []string{
		"-logtostderr", "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0",
		"-filer", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=" + identities, "-s3.port=" + portOf(s.Addr), "-s3.port.iceberg=0", "-s3.iam=false", "-s3.localSocket=s3.sock",
	}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		if part != "s3" {
			args = append(args, "-"+part+".port="+portOf(proctest.ReserveAddr(t)))
		}
		port := portOf(proctest.ReserveAddr(t))
		args = append(args, "-"+part+".port.grpc="+port)
		// No flag moves this socket, and a kill leaves it behind.
		t.Cleanup(func() { _ = os.Remove("/tmp/seaweedfs-" + part + "-grpc-" + port + ".sock") })
	}
	s.exited = run(t, exec.Command(program, args...), dir)
	return s
}

// Await makes the bucket, and returns once a launched server stores objects.
func (s *Server) Await(t testing.TB) {
	t.Helper()
	client, err := minio.New(s.Addr, &minio.Options{Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	if err != nil {
		t.Fatal(err)
	}
	wait.For(t, "SeaweedFS to make a bucket", func() bool {
		select {
		case <-s.exited:
			t.Fatal("SeaweedFS has ended")
		default:
		}
		err := client.MakeBucket(t.Context(), Bucket, minio.MakeBucketOptions{})
		return err == nil || minio.ToErrorResponse(err).Code == minio.BucketAlreadyOwnedByYou
	})
	store := s.Open(t, "ready")
	for _, key := range []string{"first", "second"} { // the master takes one write before its warm-up ends
		wait.For(t, "SeaweedFS to store an object", func() bool { return store.Put(t.Context(), key, []byte("ready")) == nil })
	}
}

// run gives cmd no variables of ours and a home of its own, where it finds no settings.
func run(t testing.TB, cmd *exec.Cmd, dir string) (exited <-chan struct{}) {
	t.Helper()
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}, log, log
	proctest.DieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-done
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of SeaweedFS's log:\n%s", text[max(0, len(text)-4<<10):])
		}
	})
	return done
}

func write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// Config names the store below a prefix. It converts to a broker.ObjectStore. To put a proxy
// before the server, change its Endpoint; the proxy must pass the Host header on.
func (s *Server) Config(prefix string) connect.Config {
	return connect.Config{Location: "s3://" + Bucket + "/" + prefix, Endpoint: "http://" + s.Addr, CredentialsFile: s.CredentialsFile}
}

// Flags is Config for serve, backup and restore.
func (s *Server) Flags(prefix string) []string {
	cfg := s.Config(prefix)
	return []string{"--object-store", cfg.Location, "--s3-endpoint", cfg.Endpoint, "--s3-credentials", cfg.CredentialsFile}
}

// Open returns the store below a prefix.
func (s *Server) Open(t testing.TB, prefix string) objects.Store {
	t.Helper()
	store, err := connect.Open(s.Config(prefix))
	if err != nil {
		t.Fatal(err)
	}
	return store
}

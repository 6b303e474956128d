package testenv

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"
)

// Other people's S3 servers. Each function starts one on loopback until the test ends, and returns an empty bucket.

func startStore(t testing.TB, ports int, start func(s *servers, b *Bucket, ports []string) error) *Bucket {
	t.Helper()
	// Garage takes no other form of key.
	b := &Bucket{Name: Name("test"), S3Server: S3Server{AccessKey: "GK" + randomHex(12), SecretKey: randomHex(32)}}
	s, err := launch(func(s *servers) error {
		free, err := freePorts(ports)
		if err != nil {
			return err
		}
		b.Endpoint = loopbackURL(free[0])
		if err := b.connect(); err != nil {
			return err
		}
		return start(s, b, free)
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.stop()) })
	return b
}

func randomHex(bytes int) string {
	data := make([]byte, bytes)
	_, _ = rand.Read(data) // It never fails.
	return hex.EncodeToString(data)
}

func listens(port string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+port)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// makeLocked is a readiness check that makes the bucket, with object lock.
func (b *Bucket) makeLocked(ctx context.Context) error {
	return b.Client.MakeBucket(ctx, b.Name, minio.MakeBucketOptions{ObjectLocking: true})
}

// StartRclone runs `rclone serve s3` with further flags. It has no locks, and keeps the bucket's objects as files in dir.
func StartRclone(t testing.TB, flags ...string) (b *Bucket, dir string) {
	t.Helper()
	Need(t, Rclone)
	b = startStore(t, 1, func(s *servers, b *Bucket, ports []string) error {
		dir = s.path("data/" + b.Name)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		args := []string{"serve", "s3", "data", "--addr=127.0.0.1:" + ports[0], "--auth-key=" + b.AccessKey + "," + b.SecretKey}
		if err := s.start("rclone", nil, append(args, flags...)...); err != nil {
			return err
		}
		return s.await(listens(ports[0]))
	})
	return b, dir
}

// StartGarage runs a Garage of one node. It has no locks.
func StartGarage(t testing.TB) *Bucket {
	t.Helper()
	Need(t, Garage)
	const config = `metadata_dir = "meta"
data_dir = "data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:%[2]s"
rpc_public_addr = "127.0.0.1:%[2]s"
rpc_secret = %[3]q
[s3_api]
s3_region = %[4]q
api_bind_addr = "127.0.0.1:%[1]s"
`
	program := Tool(t, "garage")
	return startStore(t, 2, func(s *servers, b *Bucket, ports []string) error {
		if err := os.WriteFile(s.path("garage.toml"), fmt.Appendf(nil, config, ports[0], ports[1], randomHex(32), b.Region), 0o600); err != nil {
			return err
		}
		env := []string{"GARAGE_CONFIG_FILE=garage.toml"}
		if err := s.start("garage", env, "server"); err != nil {
			return err
		}
		garage := func(ctx context.Context, line string) (string, error) {
			cmd := exec.CommandContext(ctx, program, strings.Fields(line)...)
			cmd.Dir, cmd.Env = s.dir, env
			return output(cmd)
		}
		if err := s.await(listens(ports[0])); err != nil {
			return err
		}
		node, err := garage(t.Context(), "node id --quiet")
		if err != nil {
			return err
		}
		node, _, _ = strings.Cut(node, "@")
		for _, line := range []string{
			"layout assign --zone lab --capacity 1G " + node, "layout apply --version 1", "bucket create " + b.Name,
			"key import --yes " + b.AccessKey + " " + b.SecretKey, "bucket allow --read --write " + b.Name + " --key " + b.AccessKey,
		} {
			if err := s.await(func(ctx context.Context) error { _, err := garage(ctx, line); return err }); err != nil {
				return err
			}
		}
		return nil
	})
}

// StartSeaweedFS runs all of SeaweedFS in one process, and enables object lock. `lab install morestores` installs it.
func StartSeaweedFS(t testing.TB) *Bucket {
	t.Helper()
	services := []string{"s3", "master", "volume", "filer"}
	return startStore(t, 2*len(services), func(s *servers, b *Bucket, ports []string) error {
		args := []string{
			"server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0",
			"-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100",
			"-s3.localSocket=" + s.path("s3.sock"), "-filer.localSocket=" + s.path("filer.sock"),
		}
		for i, service := range services {
			args = append(args, "-"+service+".port="+ports[2*i], "-"+service+".port.grpc="+ports[2*i+1])
		}
		if err := s.start("weed", b.Env(), args...); err != nil {
			return err
		}
		return s.await(b.makeLocked)
	})
}

// StartVersityGW runs Versity's gateway over a directory, and enables object lock. `lab install morestores` builds it.
func StartVersityGW(t testing.TB) *Bucket {
	t.Helper()
	return startStore(t, 1, func(s *servers, b *Bucket, ports []string) error {
		for _, dir := range []string{"data", "versions"} {
			if err := os.Mkdir(s.path(dir), 0o700); err != nil {
				return err
			}
		}
		if err := s.start("versitygw", nil, "--access", b.AccessKey, "--secret", b.SecretKey, "--port", "127.0.0.1:"+ports[0],
			"posix", "--versioning-dir", s.path("versions"), s.path("data")); err != nil {
			return err
		}
		return s.await(b.makeLocked)
	})
}

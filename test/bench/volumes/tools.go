package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"

	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	cofferdam = "cofferdam"
	cached    = "cofferdam, 4 GiB cache"
	restic    = "restic"
	kopia     = "kopia"
	copyFloor = "cp -r"

	password = "a key for benchmarks"
)

// client is one tool with a repository of its own.
type client struct {
	tool   string
	route  *route
	bucket *testenv.Bucket
	// home is the tool's home, working, temporary and cache directory.
	home string
	env  []string
	// backups counts those made so far.
	backups int

	setUp   [][]string
	backup  func(source string) []string
	restore func(source, target string) []string
}

func (b *bench) newClient(ctx context.Context, tool string, l *route) (*client, error) {
	bucket, err := b.s3.MakeBucket(ctx)
	if err != nil {
		return nil, err
	}
	c := &client{tool: tool, route: l, bucket: bucket, home: filepath.Join(b.dir, bucket.Name, "home")}
	c.env = append(b.s3.Env(), "PATH="+os.Getenv("PATH"), "HOME="+c.home, "TMPDIR="+c.home)
	switch tool {
	case cofferdam:
		c.useCofferdam(b.cofferdam)
	case restic:
		c.useRestic(b.restic)
	case kopia:
		c.useKopia(b.kopia)
	}
	if err := os.MkdirAll(c.home, 0o700); err != nil {
		return nil, err
	}
	for _, args := range c.setUp {
		if _, err := c.execute(ctx, args); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *client) useCofferdam(binary string) {
	query := url.Values{"endpoint": {c.route.endpoint}, "region": {c.bucket.Region}}
	c.env = append(c.env, "COFFERDAM_PASSWORD="+password, "COFFERDAM_REPO=s3://"+c.bucket.Name+"?"+query.Encode())
	c.setUp = [][]string{{binary, "repo", "init"}}
	c.backup = func(source string) []string {
		return []string{binary, "files", "backup", source, "--name", fmt.Sprint("run-", c.backups)}
	}
	c.restore = func(_, target string) []string {
		return []string{binary, "files", "restore", fmt.Sprint("run-", c.backups), target}
	}
}

func (c *client) useRestic(binary string) {
	c.env = append(c.env, "RESTIC_PASSWORD="+password, "RESTIC_REPOSITORY=s3:"+c.route.endpoint+"/"+c.bucket.Name,
		"AWS_DEFAULT_REGION="+c.bucket.Region)
	c.setUp = [][]string{{binary, "init"}}
	c.backup = func(source string) []string { return []string{binary, "backup", "--quiet", source} }
	c.restore = func(source, target string) []string {
		return []string{binary, "restore", "--quiet", "latest:" + source, "--target", target}
	}
}

// useKopia turns compression on, which kopia by default leaves off.
func (c *client) useKopia(binary string) {
	state := filepath.Dir(c.home)
	c.env = append(c.env, "KOPIA_PASSWORD="+password, "KOPIA_CHECK_FOR_UPDATES=false",
		"KOPIA_CONFIG_PATH="+filepath.Join(state, "kopia.config"), "KOPIA_LOG_DIR="+filepath.Join(state, "logs"))
	c.setUp = [][]string{
		{binary, "repository", "create", "s3", "--bucket", c.bucket.Name, "--region", c.bucket.Region,
			"--endpoint", strings.TrimPrefix(c.route.endpoint, "http://"), "--disable-tls", "--no-check-for-updates"},
		{binary, "policy", "set", "--global", "--compression", "zstd-fastest"},
	}
	c.backup = func(source string) []string { return []string{binary, "snapshot", "create", "--no-progress", source} }
	c.restore = func(source, target string) []string {
		return []string{binary, "restore", "--no-progress", source, target, "--snapshot-time", "latest"}
	}
}

func (c *client) storedBytes(ctx context.Context) (total int64, err error) {
	sizes, err := c.bucket.Sizes(ctx)
	for _, size := range sizes {
		total += size
	}
	return total, err
}

// forget empties the tool's caches, as on a new machine.
func (c *client) forget() error {
	return errors.Join(os.RemoveAll(c.home), os.Mkdir(c.home, 0o700))
}

func (c *client) remove(ctx context.Context) error {
	return errors.Join(
		c.bucket.Client.RemoveBucketWithOptions(ctx, c.bucket.Name, minio.RemoveBucketOptions{ForceDelete: true}),
		os.RemoveAll(filepath.Dir(c.home)))
}

package agent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"cofferdam.dev/cofferdam/internal/data/filetree"
)

const (
	// SampleReady is the line that CommandSample prints when its files are on the disk.
	SampleReady = "the sample is written"
	// SampleBytes is their size together.
	SampleBytes = 1 << 20
)

// sample is an application to try backups on. It fills an empty volume, and empties it again when ctx ends.
// Once it has found the volume empty, it prints its Storage as a line of JSON.
func sample(ctx context.Context, volume string, out io.Writer) (err error) {
	if err := filetree.CheckVacant(volume, ""); err != nil {
		return err
	}
	if err := json.NewEncoder(out).Encode(Task{}.describeStorage()); err != nil {
		return err
	}
	private := filepath.Join(volume, "cofferdam-sample")
	if err := os.Mkdir(private, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(private)) }()
	file, err := os.OpenFile(filepath.Join(private, "noise"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, SampleBytes)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	// A snapshot must hold the names too. Not every file system can flush a directory.
	for _, path := range []string{private, volume} {
		if dir, err := os.Open(path); err == nil {
			_, _ = dir.Sync(), dir.Close()
		}
	}
	if _, err := fmt.Fprintln(out, SampleReady); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

package driver

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cofferdam.dev/cofferdam/internal/localvolume/disk"
)

var errorCodes = []struct {
	kind error
	code codes.Code
}{
	{disk.ErrNotFound, codes.NotFound},
	{disk.ErrConflict, codes.AlreadyExists},
	{disk.ErrNoRoom, codes.ResourceExhausted},
	{syscall.ENOSPC, codes.ResourceExhausted},
	{disk.ErrSize, codes.OutOfRange},
	{disk.ErrInvalid, codes.InvalidArgument},
	{disk.ErrInUse, codes.FailedPrecondition},
	{disk.ErrNotReady, codes.FailedPrecondition},
	{context.Canceled, codes.Aborted},
	{context.DeadlineExceeded, codes.Aborted},
}

// asStatus gives an error of the pool the code that CSI prescribes.
func asStatus(err error) error {
	if err == nil {
		return nil
	}
	for _, known := range errorCodes {
		if errors.Is(err, known.kind) {
			return status.Error(known.code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func required(what, value string) error {
	if value == "" {
		return invalid("the %s is missing", what)
	}
	return nil
}

func requiredPath(what, path string) error {
	if !filepath.IsAbs(path) {
		return invalid("the %s must be an absolute path, not %q", what, path)
	}
	return nil
}

// checkParameters refuses a class's parameters, since the driver has none. Kubernetes adds some of its own.
func checkParameters(parameters map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if !strings.HasPrefix(name, "csi.storage.k8s.io/") {
			return invalid("unknown parameter %q: this driver takes none, so remove it from the class", name)
		}
	}
	return nil
}

// modeOf returns the kind of volume that has all the capabilities.
func modeOf(capabilities ...*csi.VolumeCapability) (disk.Mode, error) {
	var mode disk.Mode
	for _, capability := range capabilities {
		next, fsType := disk.Block, strings.TrimSpace(capability.GetMount().GetFsType())
		if capability.GetMount() != nil {
			next = disk.Filesystem
		}
		switch {
		case capability.GetAccessType() == nil:
			return "", invalid("the volume capability is missing")
		case fsType != "" && !strings.EqualFold(fsType, "xfs"):
			return "", invalid("file system %q is not supported: leave the type out, or use xfs", fsType)
		case !slices.Contains(accessModes, capability.GetAccessMode().GetMode()):
			return "", invalid("access mode %s is not supported: a volume is on one node, so use ReadWriteOnce or ReadWriteOncePod",
				capability.GetAccessMode().GetMode())
		case mode != "" && mode != next:
			return "", invalid("a volume is either a file system or a raw block device")
		}
		mode = next
	}
	return mode, required("volume capability", string(mode))
}

var accessModes = []csi.VolumeCapability_AccessMode_Mode{
	csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
	csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
	csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
	csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
}

func sizeRange(r *csi.CapacityRange) disk.SizeRange {
	return disk.SizeRange{Least: r.GetRequiredBytes(), Most: r.GetLimitBytes()}
}

// page cuts a list that is in order of ID. A token names the next ID, so changes between calls skip nothing.
func page[T any](items []T, id func(T) string, token string, limit int32) (part []T, next string, err error) {
	const prefix = "from:"
	from, ours := strings.CutPrefix(token, prefix)
	if token != "" && !ours {
		return nil, "", status.Errorf(codes.Aborted, "%q is not a token of this driver: list from the start", token)
	}
	if limit < 0 {
		return nil, "", invalid("the number of entries cannot be negative")
	}
	items = slices.DeleteFunc(items, func(item T) bool { return id(item) < from })
	if limit == 0 || len(items) <= int(limit) {
		return items, "", nil
	}
	return items[:limit], prefix + id(items[limit]), nil
}

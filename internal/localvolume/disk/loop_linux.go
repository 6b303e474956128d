package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// findLoops returns the loop devices that show an image. They are matched by inode,
// because the path that the kernel remembers may be one from a container that is gone.
func findLoops(image string) ([]loop, error) {
	var file unix.Stat_t
	if err := unix.Stat(image, &file); err != nil {
		return nil, pathError("stat", image, err)
	}
	names, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	if err != nil {
		return nil, err
	}
	// Opening a device delays its release, so only likely ones are opened.
	suffix := "/" + filepath.Base(filepath.Dir(image)) + "/" + filepath.Base(image)
	var loops []loop
	for _, name := range names {
		backing, err := os.ReadFile(name)
		if err != nil && !detached(err) {
			return nil, err
		}
		if !strings.Contains(string(backing), suffix) {
			continue
		}
		device, handle, err := openLoop("/dev/"+filepath.Base(filepath.Dir(filepath.Dir(name))), &file)
		if err != nil {
			return nil, err
		}
		if handle != nil {
			release(handle)
			loops = append(loops, device)
		}
	}
	return loops, nil
}

func detached(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENODEV)
}

// openLoop opens a device if it shows the file, and otherwise returns no handle.
// While the handle is open, the device cannot pass to another file.
func openLoop(path string, file *unix.Stat_t) (loop, *os.File, error) {
	handle, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		// Not wrapped: a device that cannot be seen must not pass for one that is not there.
		return loop{}, nil, fmt.Errorf("%s is missing: mount the node's /dev at /dev", path)
	}
	if detached(err) {
		return loop{}, nil, nil
	}
	if err != nil {
		return loop{}, nil, err
	}
	var node unix.Stat_t
	info, err := unix.IoctlLoopGetStatus64(int(handle.Fd()))
	if err == nil {
		err = unix.Fstat(int(handle.Fd()), &node)
	}
	if err == nil && info.Device == file.Dev && info.Inode == file.Ino {
		return loop{path: path, number: node.Rdev, readOnly: info.Flags&unix.LO_FLAGS_READ_ONLY != 0}, handle, nil
	}
	release(handle)
	if detached(err) {
		err = nil
	}
	return loop{}, nil, pathError("inspect", path, err)
}

// open is openLoop for a device that findLoops returned.
func (l loop) open(image string) (*os.File, error) {
	var file unix.Stat_t
	if err := unix.Stat(image, &file); err != nil {
		return nil, pathError("stat", image, err)
	}
	_, handle, err := openLoop(l.path, &file)
	return handle, err
}

// attachLoop returns an open device for an image. It reuses one if it can, since two writable
// devices would each cache the image. Unless keep is set, the device goes with its last user.
func attachLoop(image string, readOnly, keep bool) (loop, *os.File, error) {
	// Another process may take a free device before we do.
	for range 100 {
		loops, err := findLoops(image)
		if err != nil {
			return loop{}, nil, err
		}
		for _, device := range loops {
			if device.readOnly != readOnly {
				continue
			}
			if handle, err := device.reuse(image, keep); handle != nil || err != nil {
				return device, handle, err
			}
		}
		device, handle, err := newLoop(image, readOnly, keep)
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return device, handle, err
		}
	}
	return loop{}, nil, errors.New("other processes keep taking the free loop devices")
}

func (l loop) reuse(image string, keep bool) (*os.File, error) {
	handle, err := l.open(image)
	if handle == nil || !keep {
		return handle, err
	}
	// An earlier detach may still be waiting for the device's last user.
	info, err := unix.IoctlLoopGetStatus64(int(handle.Fd()))
	if err == nil && info.Flags&unix.LO_FLAGS_AUTOCLEAR != 0 {
		info.Flags &^= unix.LO_FLAGS_AUTOCLEAR
		err = unix.IoctlLoopSetStatus64(int(handle.Fd()), info)
	}
	if err != nil {
		release(handle)
		return nil, pathError("keep", l.path, err)
	}
	return handle, nil
}

func newLoop(image string, readOnly, keep bool) (loop, *os.File, error) {
	stats, err := statFS(image)
	if err != nil {
		return loop{}, nil, err
	}
	config := unix.LoopConfig{Size: 512}
	// Direct I/O spares a second cache, and the kernel drops the flag where the disk cannot do it.
	// A disk that keeps checksums would get them wrong for a page that changes in flight.
	if !stats.copyOnWrite {
		config.Info.Flags |= unix.LO_FLAGS_DIRECT_IO
	}
	access := os.O_RDWR
	if readOnly {
		access = os.O_RDONLY
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	if !keep {
		config.Info.Flags |= unix.LO_FLAGS_AUTOCLEAR
	}
	file, err := os.OpenFile(image, access, 0)
	if err != nil {
		return loop{}, nil, err
	}
	defer release(file)
	config.Fd = uint32(file.Fd())
	path, err := freeLoop()
	if err != nil {
		return loop{}, nil, err
	}
	handle, err := os.OpenFile(path, access, 0)
	if err != nil {
		return loop{}, nil, err
	}
	var node unix.Stat_t
	if err = unix.Fstat(int(handle.Fd()), &node); err == nil {
		err = unix.IoctlLoopConfigure(int(handle.Fd()), &config)
	}
	if err != nil {
		release(handle)
		return loop{}, nil, pathError("configure", path, err)
	}
	return loop{path: path, number: node.Rdev, readOnly: readOnly}, handle, nil
}

func freeLoop() (string, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return "", fmt.Errorf("%w: this needs root, the node's /dev and the kernel's loop module", err)
	}
	defer release(control)
	index, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return "", pathError("find a free device with", control.Name(), err)
	}
	path := "/dev/loop" + strconv.Itoa(index)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	// Where the node is itself a container, its /dev does not gain new devices by itself.
	number, err := os.ReadFile(loop{path: path}.attribute("dev"))
	if err != nil {
		return "", err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(number), "%d:%d", &major, &minor); err != nil {
		return "", fmt.Errorf("read the number of %s: %w", path, err)
	}
	if err := unix.Mknod(path, unix.S_IFBLK|0o660, int(unix.Mkdev(major, minor))); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", pathError("make", path, err)
	}
	return path, nil
}

func (l loop) detach(image string) error {
	handle, err := l.open(image)
	if handle == nil {
		return err
	}
	defer release(handle)
	return pathError("detach", l.path, unix.IoctlSetInt(int(handle.Fd()), unix.LOOP_CLR_FD, 0))
}

func (l loop) resize() error {
	handle, err := os.Open(l.path)
	if err != nil {
		return err
	}
	defer release(handle)
	return pathError("resize", l.path, unix.IoctlSetInt(int(handle.Fd()), unix.LOOP_SET_CAPACITY, 0))
}

func (l loop) attribute(name string) string {
	return filepath.Join("/sys/block", filepath.Base(l.path), name)
}

// writes returns how much has been written or discarded, and how many writes are under way.
func (l loop) writes() (count writeCount, err error) {
	read := func(name string) (numbers []uint64) {
		data, readErr := os.ReadFile(l.attribute(name))
		err = errors.Join(err, readErr)
		for field := range strings.FieldsSeq(string(data)) {
			number, parseErr := strconv.ParseUint(field, 10, 64)
			err = errors.Join(err, parseErr)
			numbers = append(numbers, number)
		}
		return numbers
	}
	// In this order, a write that ends between the two readings shows in the second.
	enabled, inFlight, stat := read("queue/iostats"), read("inflight"), read("stat")
	const sectorsWritten, sectorsDiscarded = 6, 13
	if err != nil {
		return count, err
	}
	if len(enabled) != 1 || enabled[0] == 0 || len(inFlight) < 2 || len(stat) <= sectorsDiscarded {
		return count, fmt.Errorf("the kernel does not count writes to %s: write 1 to %s", l.path, l.attribute("queue/iostats"))
	}
	return writeCount{sectors: stat[sectorsWritten] + stat[sectorsDiscarded], inFlight: inFlight[1]}, nil
}

package check

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Not every network plugin enforces a NetworkPolicy, and taking a pod's network down needs a privilege that hardened
// clusters refuse. So a seccomp filter, which needs none, hands each request for an IP socket to this process, and it
// answers with one that is bound to the loopback device. Other kinds that reach a network are refused.

// runOffline runs a command that can reach nothing outside its pod.
func runOffline(cmd *exec.Cmd) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the filter is this thread's, and ends with it
		listener, err := installFilter()
		if err != nil {
			started <- fmt.Errorf("this node's kernel cannot cut a process off from the network: %w", err)
			return
		}
		go serveSockets(listener)
		started <- cmd.Start()
	}()
	if err := <-started; err != nil {
		return err
	}
	return cmd.Wait()
}

var auditArch = map[string]uint32{
	"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "ppc64le": unix.AUDIT_ARCH_PPC64LE, "riscv64": unix.AUDIT_ARCH_RISCV64,
}

func installFilter() (listener int, err error) {
	arch, known := auditArch[runtime.GOARCH]
	if !known {
		return 0, errors.ErrUnsupported
	}
	const numberAt, archAt, domainAt = 0, 4, 16 // in struct seccomp_data
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	// The instruction after is(x) is for x, and that after isNot(x) for anything else.
	is := func(x uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, Jf: 1, K: x}
	}
	isNot := func(x uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, Jt: 1, K: x}
	}
	answer := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	allow, absent := answer(unix.SECCOMP_RET_ALLOW), answer(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS))
	program := []unix.SockFilter{
		load(archAt), isNot(arch), absent,
		load(numberAt), is(unix.SYS_IO_URING_SETUP), absent, isNot(unix.SYS_SOCKET), allow,
		load(domainAt), is(unix.AF_UNIX), allow, is(unix.AF_NETLINK), allow,
		answer(unix.SECCOMP_RET_USER_NOTIF),
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// These are struct seccomp_notif, seccomp_notif_resp and seccomp_notif_addfd.
type (
	notification struct {
		id   uint64
		_    [6]uint32
		args [6]uint64
	}
	response struct {
		id    uint64
		value int64
		errno int32
		_     uint32
	}
	addition struct {
		id                     uint64
		_, source, _, newFlags uint32
	}
)

func ioctl[T notification | response | addition](fd int, request uintptr, argument *T) (int64, unix.Errno) {
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument)))
	return int64(result), errno
}

// serveSockets returns once no process has the filter.
func serveSockets(listener int) {
	defer func() { _ = unix.Close(listener) }()
	for {
		waiting := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(waiting, -1); err == nil && waiting[0].Revents&unix.POLLIN == 0 {
			return
		}
		var asked notification
		if _, errno := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &asked); errno != 0 {
			continue // a signal came first
		}
		reply := response{id: asked.id, errno: -int32(unix.EAFNOSUPPORT)}
		if socket, ok := loopbackSocket(int(asked.args[0]), int(asked.args[1]), int(asked.args[2])); ok {
			given := addition{id: asked.id, source: uint32(socket), newFlags: uint32(asked.args[1] & unix.SOCK_CLOEXEC)}
			if fd, errno := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &given); errno == 0 {
				reply.value, reply.errno = fd, 0
			}
			_ = unix.Close(socket)
		}
		_, _ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &reply) // fails only if nobody waits any more
	}
}

func loopbackSocket(domain, kind, protocol int) (fd int, ok bool) {
	if domain != unix.AF_INET && domain != unix.AF_INET6 {
		return 0, false
	}
	fd, err := unix.Socket(domain, kind|unix.SOCK_CLOEXEC, protocol)
	if err == nil {
		if err = unix.BindToDevice(fd, "lo"); err != nil {
			_ = unix.Close(fd)
		}
	}
	return fd, err == nil
}

// runAsOwner does what an official image's entry point does: a database does not run as root.
func runAsOwner(cmd *exec.Cmd, data, work string) error {
	var stat unix.Stat_t
	if err := unix.Stat(data, &stat); err != nil || os.Geteuid() != 0 || stat.Uid == 0 {
		return err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stat.Uid, Gid: stat.Gid, NoSetGroups: true}}
	return os.Chmod(work, 0o777)
}

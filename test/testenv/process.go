package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"
)

// servers is a group of processes with a scratch directory. They die with this process.
type servers struct {
	dir     string
	running []*process
}

type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

var errExited = errors.New("exited")

// launch calls start with a new group. It tries again if a server exits, because another
// process can take a port between our choosing it and the server's binding it.
func launch(start func(*servers) error) (*servers, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		// Inside the lab's directory, the files of a killed test go when the lab does.
		dir, err := os.MkdirTemp(os.Getenv("LAB_DIR"), "servers-")
		if err != nil {
			return nil, fmt.Errorf("%w: %s", err, wayOut)
		}
		s := &servers{dir: dir}
		if err = start(s); err == nil {
			return s, nil
		}
		err = errors.Join(err, s.stop())
		if attempt == attempts || !errors.Is(err, errExited) {
			return nil, err
		}
	}
}

func (s *servers) path(name string) string { return filepath.Join(s.dir, name) }

// start runs one of the lab's tools with only PATH, GOGC and env, so that it sees no proxy or credentials of the user's.
func (s *servers) start(tool string, env []string, args ...string) error {
	path, err := findTool(tool)
	if err != nil {
		return err
	}
	return s.startProgram(tool, path, env, args...)
}

func (s *servers) startProgram(tool, path string, env []string, args ...string) error {
	p := &process{cmd: exec.Command(path, args...), log: s.path(tool + ".log"), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return err
	}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = s.dir, log, log
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "GOGC=" + os.Getenv("GOGC")}, env...)
	p.cmd.SysProcAttr = dieWithParent()
	started := make(chan error)
	go func() {
		// The kernel's notion of a parent is the thread, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := p.cmd.Start()
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // await reports an early exit, with the log
		}
	}()
	if err = <-started; err == nil {
		s.running = append(s.running, p)
	}
	return errors.Join(err, log.Close())
}

// await calls ready until it returns nil, a server exits, or waitLimit runs out.
func (s *servers) await(ready func(context.Context) error) error {
	for deadline := time.Now().Add(waitLimit); ; time.Sleep(tick) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		err := ready(ctx)
		cancel()
		for _, p := range s.running {
			select {
			case <-p.exited:
				return fmt.Errorf("%s %w:\n%s", p.cmd.Path, errExited, p.logTail())
			default:
			}
		}
		if err == nil {
			return nil
		}
		if last := s.running[len(s.running)-1]; time.Now().After(deadline) {
			return fmt.Errorf("%s is not ready: %w\n%s", last.cmd.Path, err, last.logTail())
		}
	}
}

func (p *process) logTail() string {
	const size = 2000
	data, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(data[max(0, len(data)-size):])
}

func (s *servers) stop() error {
	for _, p := range slices.Backward(s.running) {
		_ = p.cmd.Process.Kill() // fails only if it has exited
		<-p.exited
	}
	return os.RemoveAll(s.dir)
}

// freePorts returns n different loopback ports that were free a moment ago.
func freePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		ports = append(ports, strconv.Itoa(int(listener.Addr().(*net.TCPAddr).AddrPort().Port())))
	}
	return ports, nil
}

func loopbackURL(port string) string { return "http://127.0.0.1:" + port }

// answers returns a readiness check that passes once a GET of url has the given status.
func answers(url string, status int) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		if response.StatusCode != status {
			err = fmt.Errorf("GET %s: %s", url, response.Status)
		}
		return errors.Join(err, response.Body.Close())
	}
}

package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// SocketPath returns where a driver serves CSI, to the kubelet and to sidecars.
func SocketPath(kubeletDir, name string) string {
	return filepath.Join(kubeletDir, "plugins", name, "csi.sock")
}

// Registered reports whether the kubelet has accepted the driver.
func (d *Driver) Registered() bool { return d.registered.Load() }

// Serve serves CSI and offers the driver to the kubelet, which finds it again after a restart.
// It returns nil when ctx ends, and an error if the kubelet refuses the driver.
func (d *Driver) Serve(ctx context.Context) error {
	failed := make(chan error, 3)
	defer d.registered.Store(false)

	services := grpc.NewServer(grpc.UnaryInterceptor(d.logFailure))
	defer services.Stop()
	csi.RegisterIdentityServer(services, d)
	csi.RegisterControllerServer(services, d)
	csi.RegisterGroupControllerServer(services, d)
	csi.RegisterNodeServer(services, d)
	csi.RegisterSnapshotMetadataServer(services, d)
	if err := start(services, SocketPath(d.options.KubeletDir, d.options.Name), failed); err != nil {
		return err
	}

	for {
		if again, err := d.offer(ctx, failed); !again {
			return err
		}
	}
}

// offer serves the socket at which the kubelet finds the driver. The kubelet registers the driver each time that this appears.
func (d *Driver) offer(ctx context.Context, failed chan error) (again bool, err error) {
	server := grpc.NewServer()
	defer server.Stop()
	registration.RegisterRegistrationServer(server, &registrar{driver: d, failed: failed})
	if err := start(server, filepath.Join(d.options.KubeletDir, "plugins_registry", d.options.Name+"-reg.sock"), failed); err != nil {
		return false, err
	}
	select {
	case <-ctx.Done():
		return false, nil
	case err := <-failed:
		return false, err
	case <-d.again:
		return true, nil
	}
}

// RegisterAgain has the kubelet register the driver anew, and so label its Node.
func (d *Driver) RegisterAgain() {
	select {
	case d.again <- struct{}{}:
	default: // Serve is about to offer it anyway
	}
}

// start serves on a socket, in place of any that a killed driver left. Stopping the server removes it.
func start(server *grpc.Server, socket string, failed chan<- error) error {
	const longestSocketPath = 107
	if len(socket) > longestSocketPath {
		return fmt.Errorf("%s is longer than a socket's %d bytes: use a shorter driver name", socket, longestSocketPath)
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return err
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return errors.Join(err, listener.Close())
	}
	go func() {
		// Being stopped is no failure, and must not end the offer that follows.
		if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			report(failed, err)
		}
	}()
	return nil
}

// report never waits: Serve needs only the first failure.
func report(failed chan<- error, err error) {
	select {
	case failed <- err:
	default:
	}
}

// logFailure leaves the request out of the log, as it may hold secrets.
func (d *Driver) logFailure(ctx context.Context, request any, call *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	response, err := handle(ctx, request)
	if err != nil {
		d.options.Log.Warn("A CSI call failed", "call", call.FullMethod, "error", err)
	}
	return response, err
}

// registrar is the driver's side of the kubelet's plugin registration.
type registrar struct {
	registration.UnimplementedRegistrationServer
	driver *Driver
	failed chan<- error
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	options := r.driver.options
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: options.Name,
		Endpoint: SocketPath(options.KubeletDir, options.Name), SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r *registrar) NotifyRegistrationStatus(_ context.Context, result *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	r.driver.registered.Store(result.GetPluginRegistered())
	if result.GetPluginRegistered() {
		r.driver.options.Log.Info("Registered with the kubelet", "driver", r.driver.options.Name)
	} else {
		report(r.failed, fmt.Errorf("the kubelet refused the driver: %s", result.GetError()))
	}
	return &registration.RegistrationStatusResponse{}, nil
}

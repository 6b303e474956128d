package localvolume

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
)

// A driver has one SnapshotMetadataService, and only a snapshot's node knows its blocks. So the central controller is the
// service, as upstream's sidecar is for other drivers: it judges the caller, and asks the node through CSI's own API.
// Each process makes a key when it starts and publishes the certificate, by which the other side knows it.

// endpointAnnotation holds a node's snapshotmetadata.Service, on each of its CSIStorageCapacities.
const endpointAnnotation = "cofferdam.dev/snapshot-metadata"

// endpoint is a port on the pod's own address.
type endpoint struct {
	snapshotmetadata.Service
	listener    net.Listener
	certificate tls.Certificate
}

func listen(ctx context.Context, address string) (*endpoint, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listen for questions about snapshots' blocks: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: fieldManager}, IPAddresses: []net.IP{listener.Addr().(*net.TCPAddr).IP},
		// The key lives no longer than the process, so the dates need only allow for any clock.
		NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(30, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &endpoint{
		Service:  snapshotmetadata.Service{Address: listener.Addr().String(), CACert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})},
		listener: listener, certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
	}, err
}

// serve returns when ctx ends.
func (e *endpoint) serve(ctx context.Context, config *tls.Config, register func(*grpc.Server)) {
	config.Certificates = []tls.Certificate{e.certificate}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)))
	register(server)
	context.AfterFunc(ctx, server.Stop)
	if err := server.Serve(e.listener); ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "No longer answering questions about snapshots' blocks")
	}
}

// serveMetadata answers the central controller, and nobody else.
func (n *node) serveMetadata(ctx context.Context) {
	if n.endpoint == nil {
		return
	}
	config := &tls.Config{ClientAuth: tls.RequireAnyClientCert, VerifyConnection: func(state tls.ConnectionState) error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		service, err := findService(ctx, n.dynamic, n.DriverName)
		if err != nil {
			return err
		}
		if block, _ := pem.Decode(service.CACert); block == nil || string(block.Bytes) != string(state.PeerCertificates[0].Raw) {
			return errors.New("the caller is not the driver's controller")
		}
		return nil
	}}
	n.endpoint.serve(ctx, config, func(server *grpc.Server) { csi.RegisterSnapshotMetadataServer(server, n.Metadata) })
}

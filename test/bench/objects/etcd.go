//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// etcdBatch is the most operations that etcd takes in one transaction.
const etcdBatch = 128

type etcdOperation struct {
	Put struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	} `json:"requestPut"`
}

// etcdWriter stores core objects as the API server does. flush returns the first error.
type etcdWriter struct {
	address string
	pending []etcdOperation
	err     error
}

type object interface {
	metav1.Object
	runtime.Object
}

func (w *etcdWriter) put(ctx context.Context, resource, kind string, obj object) {
	if w.err != nil {
		return
	}
	obj.SetResourceVersion("")
	obj.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
	var operation etcdOperation
	operation.Put.Key = []byte(path.Join("/registry", resource, obj.GetNamespace(), obj.GetName()))
	operation.Put.Value, w.err = runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), obj)
	if w.pending = append(w.pending, operation); len(w.pending) == etcdBatch {
		w.err = w.flush(ctx)
	}
}

func (w *etcdWriter) flush(ctx context.Context) error {
	if w.err != nil || len(w.pending) == 0 {
		return w.err
	}
	body, err := json.Marshal(map[string][]etcdOperation{"success": w.pending})
	if err != nil {
		return err
	}
	w.pending = nil
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.address+"/v3/kv/txn", bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("write to etcd: %s: %s", response.Status, answer)
	}
	return errors.Join(err, response.Body.Close())
}

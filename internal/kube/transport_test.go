package kube

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestATypedCreateOutlastsFaultsAndKnowsItsOwnObject(t *testing.T) {
	t.Parallel()
	const taken = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"AlreadyExists","code":409,"details":{"name":"note"}}`
	for age, ours := range map[time.Duration]bool{0: true, time.Hour: false} {
		var posts atomic.Int32
		cluster := faulty(t, func(r *http.Request) (int, string) {
			if r.Method == http.MethodGet {
				made := time.Now().Add(-age).UTC().Format(time.RFC3339)
				return http.StatusOK, fmt.Sprintf(`{"kind":"Secret","apiVersion":"v1","metadata":{"name":"note","uid":"made","creationTimestamp":%q}}`, made)
			}
			body, err := io.ReadAll(r.Body)
			assert.NoError(t, err)
			assert.Contains(t, string(body), "note")
			switch posts.Add(1) {
			case 1:
				return http.StatusServiceUnavailable, ""
			case 2:
				panic(http.ErrAbortHandler)
			}
			return http.StatusConflict, taken
		})
		secret, err := cluster.Typed.CoreV1().Secrets("shop").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "note"}}, metav1.CreateOptions{})
		require.EqualValues(t, 3, posts.Load())
		if ours {
			require.NoError(t, err)
			require.EqualValues(t, "made", secret.UID)
		} else {
			require.True(t, apierrors.IsAlreadyExists(err), "%v", err)
		}
	}
}

func TestATypedRequestEndsWithTheLastAnswerOrWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var tries atomic.Int32
	cluster := faulty(t, func(r *http.Request) (int, string) {
		switch path.Base(r.URL.Path) {
		case "broken":
			tries.Add(1)
			return http.StatusBadGateway, ""
		case "cancelled":
			cancel()
			<-r.Context().Done()
		}
		return http.StatusOK, "{}"
	})
	secrets := cluster.Typed.CoreV1().Secrets("shop")
	_, err := secrets.Get(ctx, "broken", metav1.GetOptions{})
	require.True(t, apierrors.IsInternalError(err), "%v", err)
	require.EqualValues(t, serverErrorTries, tries.Load())
	_, err = secrets.Get(ctx, "cancelled", metav1.GetOptions{})
	require.ErrorIs(t, err, context.Canceled)
	require.NotContains(t, err.Error(), "\n")
}

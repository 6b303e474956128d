package server

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/service/wire"
)

// test/tenants has the tests that need an API server.

func TestEveryOperationIsServedAndAsksWhoIsThere(t *testing.T) {
	handler := New(shared.New(shared.Options{}))
	for _, shape := range wire.Shapes {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodPost, strings.Replace(shape.Path, "{namespace}", "shop", 1), strings.NewReader("{}")))
		require.Equal(t, http.StatusUnauthorized, answer.Code, shape.Name)
	}
}

func TestEachUserHasARateOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimits("cofferdam")
		allowed := func(user string) (count int) {
			for l.allow(user) {
				count++
			}
			return count
		}
		require.Equal(t, requestBurst, allowed("noisy"))
		require.Equal(t, requestBurst, allowed("quiet"))
		time.Sleep(time.Second)
		require.Equal(t, requestRate, allowed("noisy"))
	})
}

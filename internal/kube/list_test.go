package kube

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyWholeListsAreAccepted(t *testing.T) {
	const page = `{"items":[{"metadata":{"namespace":"n","name":"a"}},{"metadata":{"name":"b"}}],"metadata":{"continue":"next"}}`
	objects, token, err := parsePage(page)
	require.NoError(t, err)
	require.Equal(t, "next", token)
	require.Len(t, objects, 2)
	require.Equal(t, []string{"n", "a", "b"}, []string{objects[0].Namespace, objects[0].Name, objects[1].Name})

	for _, empty := range []string{`{"items":null}`, `{"kind":"ThingList"}`} {
		objects, _, err := parsePage(empty)
		require.NoError(t, err)
		require.Empty(t, objects)
	}
	for _, broken := range []string{"", page[:50], `{"kind":"Status"}`, "<html>"} {
		_, _, err := parsePage(broken)
		require.Error(t, err, broken)
	}
}

// pageSizes is a PageSink that keeps the names, and the size of the largest page.
type pageSizes struct {
	names   []string
	largest int
}

func (p *pageSizes) Restart() { p.names = nil }

func (p *pageSizes) Page(objects []Object) error {
	size := 0
	for _, obj := range objects {
		p.names, size = append(p.names, obj.Name), size+len(obj.JSON)
	}
	p.largest = max(p.largest, size)
	return nil
}

func TestPagesStaySmallWhateverTheObjectsSizes(t *testing.T) {
	var items, names []string
	for i := range 330 { // small ones first, which make the next page long
		names = append(names, strconv.Itoa(i))
		items = append(items, fmt.Sprintf(`{"metadata":{"name":"%d","resourceVersion":"1"},"data":"%s"}`, i, strings.Repeat("x", i/300<<20)))
	}
	for _, heedsLimits := range []bool{true, false} {
		requests := 0
		cluster := faulty(t, func(r *http.Request) (int, string) {
			requests++
			from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
			limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
			to, next := len(items), ""
			if heedsLimits && from+limit < to {
				to, next = from+limit, strconv.Itoa(from+limit)
			}
			return http.StatusOK, fmt.Sprintf(`{"metadata":{"resourceVersion":"1","continue":%q},"items":[%s]}`, next, strings.Join(items[from:to], ","))
		})
		var pages pageSizes
		require.NoError(t, cluster.List(t.Context(), "/api/v1/configmaps", &pages))
		require.Equal(t, names, pages.names)
		require.Equal(t, heedsLimits, pages.largest < maxPageBytes)
		require.Less(t, requests, 30)
	}
}

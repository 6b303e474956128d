package kube

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestUntrustedJSONHasEachKeyOnceAndNoEndlessQuantity(t *testing.T) {
	const form = `{"name": "first", "name": "1e23456", "resources": {"%s": {"cpu": %s}}}`
	for _, key := range []string{"limits", "Requests"} {
		for _, quantity := range []string{`"1e-2000000000"`, `"1.E+2000000000"`, `"1\u0065-2000000000"`, `1e2000000000`} {
			_, err := DecodeUntrusted[corev1.Container](fmt.Appendf(nil, form, key, quantity))
			require.Error(t, err, quantity)
		}
	}
	text, err := Vet(fmt.Appendf(nil, form, "limits", `"1e3"`), new(corev1.Container))
	require.NoError(t, err)
	require.Equal(t, `{"name":"1e23456","resources":{"limits":{"cpu":"1e3"}}}`, string(text))
}

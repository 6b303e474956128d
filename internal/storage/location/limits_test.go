package location

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/capped"
)

func TestLimitsOfACredentialsFile(t *testing.T) {
	if !capped.Enter(t) {
		return
	}
	const keys = "[default]\naws_access_key_id=a\naws_secret_access_key=b\n"
	numbered := func(format string, lines int) string {
		text := []byte(keys)
		for i := range lines - 3 {
			text = fmt.Appendf(text, format, i)
		}
		return string(text)
	}
	long := keys + strings.Repeat("#", 1<<20-len(keys))
	for _, within := range []string{long, numbered("k%x=v\n", 10_000), numbered("[%x]\n", 10_000)} {
		c, err := ParseCredentials(v1alpha1.ProviderAWS, "", within)
		require.NoError(t, err)
		require.Equal(t, "b", c.S3.SecretAccessKey)
	}
	for _, over := range []string{numbered("%x=\n", 150_000), numbered("k%x=v\n", 10_001), long + "#"} {
		_, err := ParseCredentials(v1alpha1.ProviderAWS, "", over)
		require.ErrorContains(t, err, "limit of 1 MiB or 10000 lines")
	}
	_, err := ParseCredentials(v1alpha1.ProviderGCP, "", strings.Repeat("[", 1<<20))
	require.ErrorContains(t, err, "not the JSON key")
}

package snapshot

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAProvisionedVolumeIsOurs(t *testing.T) {
	claim := objects(t, `{metadata: {name: c, uid: u, creationTimestamp: "2026-01-01T00:00:01Z"}}`)[0]
	for metadata, ours := range map[string]bool{
		`creationTimestamp: "2026-01-01T00:00:02Z"`:                                                             true,
		`creationTimestamp: "2026-01-01T00:00:00Z"`:                                                             false,
		`creationTimestamp: "2026-01-01T00:00:02Z", annotations: {pv.kubernetes.io/bound-by-controller: "yes"}`: false,
	} {
		volume := objects(t, `{metadata: {name: v, `+metadata+`}, spec: {claimRef: {uid: u}}}`)[0]
		require.Equal(t, ours, MadeFor(volume, claim), metadata)
	}
}

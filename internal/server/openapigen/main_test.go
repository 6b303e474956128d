package main

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/server"
)

func TestTheDescriptionIsCurrentAndWhole(t *testing.T) {
	text, err := describe()
	require.NoError(t, err)
	require.Equal(t, string(text), string(server.OpenAPI), "run make generate")
	references := regexp.MustCompile(`"\$ref": "(?:#/components/schemas/)?(.*)"`).FindAllStringSubmatch(string(text), -1)
	require.NotEmpty(t, references)
	for _, reference := range references {
		require.Regexp(t, `^[\w.-]+$`, reference[1], "OpenAPI allows no other name")
		require.Contains(t, string(text), "\n   \""+reference[1]+`": {`)
	}
}

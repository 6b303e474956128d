package cli

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/option"
)

func allFlags() (flags []string) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { flags = append(flags, "--"+flag.Name) })
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(newApp(process{getenv: func(string) string { return "" }}).rootCommand())
	return flags
}

func stringLiterals(t *testing.T, path string) (literals []string) {
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
	for {
		switch _, kind, text := s.Scan(); kind {
		case token.EOF:
			return literals
		case token.STRING:
			literals = append(literals, text[1:len(text)-1])
		default:
		}
	}
}

func TestEveryOptionHasAFlag(t *testing.T) {
	flags, names := allFlags(), stringLiterals(t, "../option/names.go")
	require.NotEmpty(t, names)
	for _, name := range names {
		require.Contains(t, flags, option.Name(name).String())
	}
}

func TestOnlyTheCommandLineNamesFlags(t *testing.T) {
	flags, flagWord := allFlags(), regexp.MustCompile(`--[a-z][a-z-]+`)
	exempt := []string{"../velero/convert/server.go"} // it reads the flags of Velero's server
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if path == "../cli" || strings.HasSuffix(path, "test") {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || slices.Contains(exempt, path) {
			return err
		}
		for _, literal := range stringLiterals(t, path) {
			if strings.Contains(literal, "kubectl ") || strings.HasPrefix(literal, "--") && strings.HasSuffix(literal, "=") {
				continue // another program's flags, or a pod's arguments
			}
			for _, word := range flagWord.FindAllString(literal, -1) {
				if slices.Contains(flags, word) {
					t.Errorf("%s names %s: use package option", path, word)
				}
			}
		}
		return nil
	}))
}

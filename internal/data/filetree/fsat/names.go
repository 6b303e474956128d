package fsat

import (
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"
)

var (
	errWindowsName = errors.New("no file can have this name on Windows")
	// windowsDevice matches the names that stand for a device in every directory, whatever their extension.
	windowsDevice = regexp.MustCompile(`^(?i:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\.|$)`)
)

// checkWindowsName refuses a name that Windows would take for a path, a drive, a stream, a device or another name.
func checkWindowsName(name string) error {
	forbidden := func(r rune) bool { return r < ' ' || strings.ContainsRune(`\/:*?"<>|`, r) }
	if name != "." && (name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, forbidden) ||
		strings.TrimRight(name, ". ") != name || windowsDevice.MatchString(name)) {
		return errWindowsName
	}
	return nil
}

// Package option names what a user can set, for messages that show the way out. It leaves their spelling to the front end.
package option

import "strings"

// Name is an option, named as the custom resources name it where they have it.
type Name string

var spell = func(n Name) string { return string(n) }

// SpellWith sets how messages spell options. A program calls it once, as it starts:
// reports keep their messages, so the spelling cannot wait for whoever reads them.
func SpellWith(spelling func(Name) string) { spell = spelling }

func (n Name) String() string { return spell(n) }

// Keep returns the retention option of a period, such as "daily".
func Keep(period string) Name { return Name("keep" + strings.ToUpper(period[:1]) + period[1:]) }

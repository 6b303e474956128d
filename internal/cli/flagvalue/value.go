// Package flagvalue parses flags straight into the fields of the API's types.
//
// An empty value is refused wherever leaving the flag out would mean "everything":
// it is most often a shell variable that was not set.
package flagvalue

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
)

var errEmpty = errors.New("it is empty")

type value struct {
	kind string
	text string
	set  func(string) error
}

func (v *value) Type() string   { return v.kind }
func (v *value) String() string { return v.text }

func (v *value) Set(text string) error {
	if text == "" {
		return errEmpty
	}
	v.text = text
	return v.set(text)
}

// Func is a flag that calls set with each value. Help shows kind after the flag's name.
func Func(kind string, set func(string) error) pflag.Value { return &value{kind: kind, set: set} }

func parsed[T any](kind string, target *T, parse func(string) (T, error)) pflag.Value {
	return Func(kind, func(text string) (err error) {
		if text = strings.TrimSpace(text); text == "" {
			return errEmpty
		}
		*target, err = parse(text)
		return err
	})
}

// Word is a name, without the spaces around it.
func Word(kind string, target *string) pflag.Value {
	return parsed(kind, target, func(text string) (string, error) { return text, nil })
}

// Path is text that is taken exactly as given.
func Path(kind string, target *string) pflag.Value {
	return Func(kind, func(text string) error {
		*target = text
		return nil
	})
}

// Paths is a flag that is repeated, since a path may hold commas.
func Paths(target *[]string) pflag.Value {
	return Func("PATH", func(text string) error {
		*target = append(*target, text)
		return nil
	})
}

// List is comma-separated words. Repeating the flag adds to them.
func List(kind string, target *[]string) pflag.Value {
	return eachItem(kind, ",", func(word string) error {
		*target = append(*target, word)
		return nil
	})
}

func eachItem(kind, separator string, add func(string) error) pflag.Value {
	return Func(kind, func(text string) error {
		items := split(text, separator)
		if len(items) == 0 {
			return errEmpty
		}
		for _, item := range items {
			if err := add(item); err != nil {
				return err
			}
		}
		return nil
	})
}

func split(text, separator string) []string {
	var items []string
	for item := range strings.SplitSeq(text, separator) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Enum is one of choices, in any letter case.
func Enum[T ~string](kind string, target *T, choices ...T) pflag.Value {
	return parsed(kind, target, func(text string) (T, error) {
		if at := slices.IndexFunc(choices, func(choice T) bool { return strings.EqualFold(string(choice), text) }); at >= 0 {
			return choices[at], nil
		}
		return "", fmt.Errorf("use one of %q", choices)
	})
}

// OptionalBool leaves target nil unless the flag is given.
func OptionalBool(target **bool) pflag.Value {
	return parsed("bool", target, func(text string) (*bool, error) {
		b, err := strconv.ParseBool(text)
		if err != nil {
			return nil, errors.New("use true or false")
		}
		return &b, nil
	})
}

// Count is a whole number that is not negative.
func Count(target *int) pflag.Value {
	return parsed("N", target, func(text string) (int, error) {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || n < 0 {
			return 0, fmt.Errorf("use a whole number from 0 to %d", math.MaxInt32)
		}
		return int(n), nil
	})
}

// OptionalCount is a Count for which zero is not the same as none.
func OptionalCount(target **int) pflag.Value {
	return parsed("N", target, func(text string) (*int, error) {
		n := new(int)
		return n, Count(n).Set(text)
	})
}

// Duration is Go's notation, which may start with a number of days.
func Duration(set func(time.Duration)) pflag.Value {
	return Func("DURATION", func(text string) error {
		d, err := parseDuration(strings.TrimSpace(text))
		if err != nil || d < 0 {
			return errors.New("use a duration such as 90s, 12h or 30d")
		}
		set(d)
		return nil
	})
}

var daysPattern = regexp.MustCompile(`^(\d{1,5})d(\d.*)?$`)

func parseDuration(text string) (time.Duration, error) {
	if match := daysPattern.FindStringSubmatch(text); match != nil {
		days, err := strconv.Atoi(match[1])
		if err != nil {
			return 0, err
		}
		text = strconv.Itoa(days*24) + "h" + match[2]
	}
	return time.ParseDuration(text)
}

// Size is a Kubernetes quantity of bytes. "1GiB" reads as "1Gi".
func Size(target *resource.Quantity) pflag.Value { return parsed("SIZE", target, parseSize) }

// OptionalSize is Size for a setting in which 0 differs from none.
func OptionalSize(target **resource.Quantity) pflag.Value {
	return parsed("SIZE", target, func(text string) (*resource.Quantity, error) {
		size, err := parseSize(text)
		return &size, err
	})
}

// A lower-case m is left out: to Kubernetes it means thousandths of a byte.
var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([KMGTP]i|[kKMGTP])?B?$`)

func parseSize(text string) (resource.Quantity, error) {
	if match := sizePattern.FindStringSubmatch(text); match != nil {
		if match[2] == "K" {
			match[2] = "k"
		}
		size, err := resource.ParseQuantity(match[1] + match[2])
		if err == nil && size.CmpInt64(math.MaxInt64) < 0 {
			return size, nil
		}
	}
	return resource.Quantity{}, errors.New("use a size such as 512Mi or 2Gi")
}

package flagvalue

import (
	"encoding/csv"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// Mapping is comma-separated pairs, each split at the first of the separators' characters.
// Help and errors show the first separator.
func Mapping(target *map[string]string, separators string) pflag.Value {
	form := "OLD" + separators[:1] + "NEW"
	return eachItem(form+",...", ",", func(item string) error {
		key, text, ok := cut(item, separators)
		if !ok || text == "" || strings.ContainsAny(text, separators) {
			return fmt.Errorf("%q is not %s", item, form)
		}
		return put(target, key, text)
	})
}

// Pairs is comma-separated key=value, as for labels. A pair in double quotes may hold commas.
func Pairs(target *map[string]string) pflag.Value {
	return Func("KEY=VALUE,...", func(text string) error {
		reader := csv.NewReader(strings.NewReader(text))
		reader.LazyQuotes, reader.TrimLeadingSpace = true, true
		records, err := reader.ReadAll()
		if err != nil || len(records) != 1 {
			return fmt.Errorf("%q is not one line of KEY=VALUE", text)
		}
		for _, item := range records[0] {
			key, text, ok := cut(item, "=")
			if !ok {
				return fmt.Errorf("%q is not KEY=VALUE", item)
			}
			if err := put(target, key, text); err != nil {
				return err
			}
		}
		return nil
	})
}

// OrderedResources is "pods=shop/a,shop/b;persistentvolumes=c".
func OrderedResources(target *map[string]string) pflag.Value {
	return eachItem("ORDER", ";", func(item string) error {
		resource, text, ok := cut(item, "=")
		names := split(text, ",")
		if !ok || len(names) == 0 || strings.Contains(text, "=") {
			return fmt.Errorf("%q is not RESOURCE=NAMESPACE/NAME,...; put a semicolon between resources", item)
		}
		return put(target, resource, strings.Join(names, ","))
	})
}

func cut(item, separators string) (key, text string, ok bool) {
	at := strings.IndexAny(item, separators)
	if at < 0 {
		return "", "", false
	}
	key = strings.TrimSpace(item[:at])
	return key, strings.TrimSpace(item[at+1:]), key != ""
}

func put(target *map[string]string, key, text string) error {
	if earlier, ok := (*target)[key]; ok && earlier != text {
		return fmt.Errorf("%q is given twice, as %q and as %q", key, earlier, text)
	}
	if *target == nil {
		*target = map[string]string{}
	}
	(*target)[key] = text
	return nil
}

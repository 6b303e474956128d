package cli

import (
	"cmp"

	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/objects/modifier"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// documentFlags are the two ways to give one file of rules.
type documentFlags struct{ name, file, configMap string }

func addDocumentFlags(flags *pflag.FlagSet, section, name, help string) *documentFlags {
	d := &documentFlags{name: name}
	inSection(flags, section, func(f *pflag.FlagSet) {
		f.Var(flagvalue.Path("FILE", &d.file), name+"-file", help)
		f.Var(flagvalue.Word("NAME", &d.configMap), name+"-configmap", "such a file, from a ConfigMap in Cofferdam's namespace")
	})
	return d
}

func addPolicyFlags(flags *pflag.FlagSet) *documentFlags {
	return addDocumentFlags(flags, sectionFilters, "resource-policies", "a file of further filters, and for a backup of volume policies")
}

// read returns nil if neither flag was given. A file is checked now, since the operator may first use it at night.
func (d *documentFlags) read(check func(text string) error) (*v1alpha1.Document, error) {
	switch {
	case d.file != "" && d.configMap != "":
		return nil, badinput.Errorf("give --%s-file or --%[1]s-configmap, not both", d.name)
	case d.configMap != "":
		return &v1alpha1.Document{Kind: "configmap", Name: d.configMap}, nil
	case d.file == "":
		return nil, nil
	}
	text, err := userfile.Read(d.file)
	if err != nil {
		return nil, badinput.Errorf("--%s-file: %w", d.name, err)
	}
	if err := check(text); err != nil {
		return nil, badinput.Errorf("%q: %w", d.file, err)
	}
	return &v1alpha1.Document{Inline: text}, nil
}

func checkBackupPolicy(text string) error {
	_, err := policy.ParseDocument(text)
	return err
}

func checkRestorePolicy(text string) error {
	document, err := policy.ParseDocument(text)
	return cmp.Or(err, document.CheckForRestore())
}

func checkModifiers(text string) error {
	_, err := modifier.Parse(text)
	return err
}

func checkOperatorRules(text string) error {
	_, err := operators.Builtin().With(text)
	return err
}

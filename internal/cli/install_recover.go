package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"github.com/tidwall/gjson"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/setup/recovery"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// recoveryFlags are the flags of install that concern a lost cluster.
type recoveryFlags struct {
	wanted, confirmed bool
	from              string
}

func (r *recoveryFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&r.wanted, "recover", false, "bring back the settings, locations and schedules that the repository remembers; the schedules come paused")
	flags.Var(flagvalue.Word("ID", &r.from), "recover-from", "with --recover, which of several clusters, or which earlier version: a cluster's name, or an ID that it lists")
	flags.BoolVar(&r.confirmed, "confirm", false, "with --recover at a terminal, do not ask first")
}

func (g installCommands) checkRecovery(f *installFlags) error {
	for _, name := range []string{"reset-settings", "no-default-backup-location"} {
		if f.given(name) {
			return badinput.Errorf("--%s does not go with --recover", name)
		}
	}
	if at, err := repository.ParseLocation(g.settings.repo); err == nil && !at.AsOf().IsZero() {
		return badinput.Errorf("the operator cannot work on a repository as it once was: "+
			"first run cofferdam repo copy --repo '%s' --to NEW-URL, which takes the configuration along, and then recover from NEW-URL", at)
	}
	return nil
}

func (g installCommands) recoverOperator(ctx context.Context, f *installFlags) error {
	if err := g.checkRecovery(f); err != nil {
		return err
	}
	options, err := g.operatorOptions(f)
	if err != nil {
		return err
	}
	plan, err := recovery.NewPlan(ctx, recovery.Request{
		Install: options, From: f.recovery.from, ClusterName: g.settings.clusterName, ReadOnly: f.operator.accessMode == v1alpha1.AccessReadOnly,
		Preview: f.dryRun, ShowSecrets: f.showSecrets, Connect: g.settings.connect,
	})
	if err != nil {
		return err
	}
	if err := g.showRecovery(f, plan.Report); err != nil {
		return err
	}
	if g.noticePlan(plan.OperatorPlan); f.dryRun {
		return g.previewRecovery(f, plan)
	}
	// Whoever could write to the repository chose the image, which is about to run as the cluster's administrator.
	if g.attended() && !f.recovery.confirmed {
		if err := g.confirm(ctx, "Install this?"); err != nil {
			return err
		}
	}
	if err := g.applyOperator(ctx, f, plan.OperatorPlan); err != nil {
		return err
	}
	if f.format.Structured() {
		return g.out.Document(*f.format, plan.Report)
	}
	g.printInstalled(f, plan.OperatorPlan)
	g.printNextSteps(plan.Report)
	return nil
}

// previewRecovery prints the objects only on request, as they would bury what was found.
func (g installCommands) previewRecovery(f *installFlags, plan *recovery.Plan) error {
	objects, err := plan.Objects()
	switch {
	case err != nil:
		return err
	case *f.format == render.JSON:
		return g.out.Document(render.JSON, struct {
			install.Objects

			Recovery recovery.Report `json:"recovery"`
		}{objects, plan.Report})
	case *f.format == render.YAML:
		return objects.WriteYAML(g.out)
	}
	g.out.Linef("Nothing was installed. With -o yaml, this prints every object.")
	return nil
}

// showRecovery uses standard error where standard output is for a document.
func (g installCommands) showRecovery(f *installFlags, report recovery.Report) error {
	out := g.out
	if f.format.Structured() {
		g.meter.Stop()
		out = render.NewPrinter(g.stderr)
	}
	found := report.Found
	out.Linef("Found configuration %s of cluster %s, stored at %s by version %s, and %s.",
		found.ID, found.ClusterName, render.Time(found.Written), found.Version, render.Count(report.Backups, "backup"))
	settings, err := settingRows(report)
	if err != nil {
		return err
	}
	locations := [][]string{{"LOCATION", "REPOSITORY", "ACCESS", "DEFAULT", "COPY TO"}}
	for _, l := range report.Locations {
		access := cmp.Or(l.Spec.AccessMode, v1alpha1.AccessReadWrite)
		locations = append(locations, []string{l.Name, l.URL, string(access), strconv.FormatBool(l.Spec.Default), cmp.Or(l.Spec.Maintenance.CopyTo, "-")})
	}
	schedules := [][]string{{"SCHEDULE", "WHEN", "KEEPS", "NAMESPACES", "WAS PAUSED", "NEWEST GOOD BACKUP HERE"}}
	for _, s := range report.Schedules {
		newest := "-"
		if s.NewestBackup != "" {
			newest = s.NewestBackup + ", " + render.Time(s.NewestBackupTime)
		}
		namespaces := cmp.Or(strings.Join(s.Spec.Template.IncludedNamespaces, ","), "*")
		schedules = append(schedules, []string{s.Name, timetableOf(s.Spec), keepsOf(s.Spec), namespaces, strconv.FormatBool(s.Spec.Paused), newest})
	}
	for _, table := range [][][]string{settings, locations, schedules} {
		if len(table) > 1 {
			out.Blank()
			out.Table("", table)
		}
	}
	out.Blank()
	for _, secret := range report.MissingSecrets {
		out.Linef("Missing: Secret %s, with %s. Supply it with", secret.Name, strings.Join(secret.Needs, " and "))
		out.Linef("  %s", secret.Command)
	}
	for _, warning := range report.Warnings {
		out.Linef("Warning: %s", warning)
	}
	return out.Flush()
}

// settingRows has every setting that is not at its default, by its name among the Helm values, so that none is applied unseen.
func settingRows(report recovery.Report) ([][]string, error) {
	values := map[string]any{"": report.Settings}
	for _, driver := range report.LocalStorage {
		values["localStorage."+driver.Name+"."] = driver.LocalStorage
	}
	for _, l := range report.Locations {
		values["location."+l.Name+"."] = struct {
			v1alpha1.DataPath
			v1alpha1.VolumeCapture
		}{l.Spec.DataPath, l.Spec.VolumeCapture}
	}
	rows := [][]string{{"SETTING", "VALUE"}}
	for _, prefix := range slices.Sorted(maps.Keys(values)) {
		text, err := json.Marshal(values[prefix])
		if err != nil {
			return nil, err
		}
		rows = appendSettings(rows, prefix, gjson.ParseBytes(text))
	}
	if len(report.ConfigMaps) > 0 {
		rows = append(rows, []string{"ConfigMaps", strings.Join(report.ConfigMaps, ", ")})
	}
	return rows, nil
}

func appendSettings(rows [][]string, prefix string, object gjson.Result) [][]string {
	for name, value := range object.ForEach {
		if value.IsObject() {
			rows = appendSettings(rows, prefix+name.Str+".", value)
		} else {
			rows = append(rows, []string{prefix + name.Str, value.String()})
		}
	}
	return rows
}

func (g installCommands) printNextSteps(report recovery.Report) {
	namespace := ""
	if g.settings.given("namespace") {
		namespace = " -n " + g.settings.namespace
	}
	if len(report.Schedules) > 0 {
		g.out.Linef("The schedules are paused, and no backup expires, until you have run")
		g.out.Linef("  cofferdam restore create --all-schedules --wait%s", namespace)
	} else {
		g.out.Linef("There were no schedules. No old backup expires until you have restored what you need, and run")
	}
	g.out.Linef("  cofferdam schedule unpause --all%s", namespace)
}

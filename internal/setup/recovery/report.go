package recovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/proxy"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// Report says what a repository remembers, and what is made of it. It holds no secret.
type Report struct {
	Found Found `json:"found"`
	// Backups counts all that the repository has.
	Backups int `json:"backups"`
	// Adopts names the lost cluster, as the annotation cofferdam.dev/adopt-backups-of does.
	Adopts string `json:"adopts"`
	// Settings are the stored ones, with those that were given in their place.
	Settings       install.Settings `json:"settings"`
	LocalStorage   []install.Driver `json:"localStorage,omitempty"`
	Locations      []Location       `json:"locations"`
	Schedules      []Schedule       `json:"schedules"`
	ConfigMaps     []string         `json:"configMaps,omitempty"`
	MissingSecrets []MissingSecret  `json:"missingSecrets,omitempty"`
	Warnings       []string         `json:"warnings,omitempty"`
}

// Found says which configuration is recovered.
type Found struct {
	ID          string    `json:"id"`
	Written     time.Time `json:"written"`
	ClusterName string    `json:"clusterName"`
	Namespace   string    `json:"namespace"`
	Version     string    `json:"version"`
}

// Location is a location as it is made.
type Location struct {
	Name string                             `json:"name"`
	URL  string                             `json:"url"`
	Spec v1alpha1.BackupStorageLocationSpec `json:"spec"`
}

// Schedule is a Schedule as it was in the lost cluster.
type Schedule struct {
	Name string                `json:"name"`
	Spec v1alpha1.ScheduleSpec `json:"spec"`
	// NewestBackup is the newest Completed one in this repository.
	NewestBackup     string    `json:"newestBackup,omitempty"`
	NewestBackupTime time.Time `json:"newestBackupTime,omitzero"`
}

// MissingSecret is one that the user has to supply.
type MissingSecret struct {
	Name string `json:"name"`
	// Needs says what is to go in it.
	Needs   []string `json:"needs"`
	Command string   `json:"command"`
}

func (p *Plan) describe() {
	r, stored := &p.Report, p.stored
	r.Found, r.Adopts = Found{stored.ID(), stored.record.Written, stored.clusterName(), stored.Namespace, stored.Version}, stored.cluster().Word()
	r.Backups, r.Settings, r.ConfigMaps, r.Schedules = len(p.history.backups), p.Settings(), namesOf(stored.ConfigMaps), []Schedule{}
	r.Settings.Operator.Env = maps.Clone(r.Settings.Operator.Env)
	for name, value := range r.Settings.Operator.Env {
		if at := strings.LastIndex(value, "@"); at >= 0 && proxy.IsVariable(name) {
			r.Settings.Operator.Env[name] = "(hidden)" + value[at:]
		}
	}
	for _, driver := range p.Storage {
		r.LocalStorage = append(r.LocalStorage, install.Driver{Name: driver.LocalStorage.DriverName, LocalStorage: driver.LocalStorage})
	}
	for _, l := range p.locations {
		if existing := p.present.locations[l.Name]; existing != nil && l.Name != p.own.Name {
			l.Spec = existing.Spec
		}
		where, _ := location.URL(l.Spec) // The operator says what is wrong with it.
		r.Locations = append(r.Locations, Location{l.Name, where.String(), l.Spec})
	}
	for _, s := range stored.Schedules {
		shown := Schedule{Name: s.Name, Spec: s.Spec}
		if b := p.newestBackup(s); b != nil {
			shown.NewestBackup, shown.NewestBackupTime = b.Name, catalog.Started(b)
		}
		if r.Schedules = append(r.Schedules, shown); p.present.schedules[s.Name] {
			p.warnf("Schedule %s exists already, and stays as it is.", s.Name)
		}
	}
	p.findMissingSecrets()
}

func (p *Plan) findMissingSecrets() {
	kubectl, missing := "kubectl --namespace "+p.request.Install.Namespace, map[string]*MissingSecret{}
	supplied := map[v1alpha1.SecretKey]bool{p.own.Spec.EncryptionKey: true}
	if ref := p.own.Spec.Credential; ref != nil {
		supplied[*ref] = true
	}
	need := func(ref *v1alpha1.SecretKey, what, locationName string) {
		if ref == nil || supplied[*ref] || p.present.secrets[ref.Name][ref.Key] {
			return
		}
		if missing[ref.Name] == nil {
			missing[ref.Name] = &MissingSecret{Name: ref.Name, Command: kubectl + " create secret generic " + ref.Name}
		}
		secret, entry := missing[ref.Name], fmt.Sprintf(" --from-file=%s=", ref.Key)
		if secret.Needs = append(secret.Needs, fmt.Sprintf("the %s of location %s", what, locationName)); !strings.Contains(secret.Command, entry) {
			secret.Command += entry + strings.ToUpper(what) + "-FILE"
		}
	}
	pullSecrets := slices.Clone(p.Report.Settings.PullSecrets)
	for _, l := range p.Report.Locations {
		need(&l.Spec.EncryptionKey, "key", l.Name)
		need(l.Spec.Credential, "credentials", l.Name)
		need(l.Spec.ObjectStorage.CACertRef, "certificates", l.Name)
		pullSecrets = append(pullSecrets, l.Spec.Mover.ImagePullSecrets...)
	}
	for _, name := range pullSecrets {
		if p.present.secrets[name] == nil {
			missing[name] = &MissingSecret{name, []string{"the credentials that pull the image"}, kubectl + " create secret docker-registry " + name + " --from-file=.dockerconfigjson=CONFIG-FILE"}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		if p.present.secrets[name] != nil { // It has other keys, which stay.
			missing[name].Command += " --dry-run=client --output yaml | kubectl apply --server-side --filename -"
		}
		p.Report.MissingSecrets = append(p.Report.MissingSecrets, *missing[name])
	}
}

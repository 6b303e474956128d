package direct

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// PlanBackupDeletion implements service.Backups.
func (s *Service) PlanBackupDeletion(ctx context.Context, c service.Choice) (d service.Deletion, err error) {
	env, err := s.OpenRepository(ctx, service.ReadWrite)
	if err != nil {
		return d, err
	}
	backups, unfinished, err := chooseForDeletion(ctx, env.Repo, c)
	if err != nil {
		return d, err
	}
	s.addBackups(&d, env, backups)
	for _, u := range unfinished {
		d.Targets = append(d.Targets, service.Target{Name: u.Name, Delete: func(ctx context.Context) error { return s.discard(ctx, env, u) }})
	}
	return d, nil
}

// chooseForDeletion takes an unfinished run only by name, since it may still be going.
func chooseForDeletion(ctx context.Context, repo *repository.Repository, c service.Choice) ([]*v1alpha1.Backup, []repository.UnfinishedBackup, error) {
	runs, err := repo.UnfinishedBackups(ctx)
	if err != nil {
		return nil, nil, err
	}
	runs = slices.DeleteFunc(runs, func(run repository.UnfinishedBackup) bool { return !slices.Contains(c.Names, run.Name) })
	if len(runs) == 0 {
		backups, err := Backups(ctx, repo, c)
		return backups, nil, err
	}
	all, err := Backups(ctx, repo, service.Choice{})
	if err != nil {
		return nil, nil, err
	}
	c.Names = slices.DeleteFunc(slices.Clone(c.Names), func(name string) bool {
		return slices.ContainsFunc(runs, func(run repository.UnfinishedBackup) bool { return run.Name == name }) &&
			!slices.ContainsFunc(all, func(b *v1alpha1.Backup) bool { return b.Name == name })
	})
	if len(c.Names) == 0 {
		return nil, runs, nil
	}
	backups, err := service.Choose(c, "backup", all)
	return backups, runs, err
}

func (s *Service) addBackups(d *service.Deletion, env run.Env, backups []*v1alpha1.Backup) {
	d.From = env.Repo.Config().String()
	for _, b := range backups {
		d.Add(service.Target{Object: b, Delete: func(ctx context.Context) error { return s.delete(ctx, env, b) }})
	}
}

func (s *Service) delete(ctx context.Context, env run.Env, b *v1alpha1.Backup) (err error) {
	if backup.KeepsSnapshots(b) && s.options.HasCluster() { // Deleting it from a copy needs none.
		if env.Cluster, err = s.options.Connect(); err != nil {
			return err
		}
	} else if b.Status.BaseSnapshots > 0 && s.options.HasCluster() {
		env.Cluster, _ = s.options.Connect() // Without it, the next backup removes them.
	}
	warnings, err := backup.Delete(ctx, env, repository.BackupRecord{Backup: *b})
	service.Warn(s.options.Observer, warnings...)
	return err
}

// discard also clears what the run left in the cluster, as far as this machine can reach one.
func (s *Service) discard(ctx context.Context, env run.Env, u repository.UnfinishedBackup) (err error) {
	if s.options.HasCluster() {
		if env.Cluster, err = s.options.Connect(); err != nil {
			service.Warn(s.options.Observer, fmt.Sprintf("whatever backup %s left in the cluster is still there: %v", u.Name, err))
		}
	}
	warnings, err := backup.Discard(ctx, env, u)
	service.Warn(s.options.Observer, warnings...)
	return err
}

// PlanExpiry implements service.Backups, by the rules that the operator follows.
func (s *Service) PlanExpiry(ctx context.Context, c service.Choice) (d service.Deletion, err error) {
	env, err := s.OpenRepository(ctx, service.ReadWrite)
	if err != nil {
		return d, err
	}
	records, err := env.Repo.Backups(ctx)
	if err != nil {
		return d, err
	}
	records = slices.DeleteFunc(records, func(r repository.BackupRecord) bool { return r.Err != nil })
	backups, now := repository.BackupsOf(records), time.Now()
	cluster, policies, err := s.identifyCluster(ctx, backups)
	if err != nil {
		return d, err
	}
	leased, err := env.Repo.Leased(ctx)
	if err != nil {
		return d, err
	}
	expired := catalog.Expired(backups, policies, now)
	var going []*v1alpha1.Backup
	for _, v := range catalog.DirectOwner(cluster).Judge(backups, policies, now) {
		switch {
		case v.Keep:
		case records[slices.Index(backups, v.Backup)].Copied:
			v = v.Spared(fmt.Sprintf("it is a copy, which `repo copy %s` removes along with its original", option.Delete))
		case leased(string(v.Backup.UID)):
			v = v.Spared(catalog.BeingRead)
		default:
			going = append(going, v.Backup)
		}
		if v.Keep && expired[v.Backup] {
			d.Spare(c, v.Backup, v.Reason, time.Time{})
		}
	}
	going, err = service.Choose(c, "backup", going)
	s.addBackups(&d, env, going)
	return d, err
}

// identifyCluster asks the cluster who it is and which Schedules it has, unless no backup is of any cluster.
func (s *Service) identifyCluster(ctx context.Context, backups []*v1alpha1.Backup) (catalog.Cluster, catalog.Policies, error) {
	cluster := catalog.Cluster{Name: s.options.Env.ClusterName}
	if !s.options.HasCluster() || !slices.ContainsFunc(backups, func(b *v1alpha1.Backup) bool { return b.Status.ClusterUID != "" }) {
		return cluster, nil, nil
	}
	connection, err := s.options.Connect()
	if err != nil {
		return cluster, nil, err
	}
	system, err := connection.Typed.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return cluster, nil, fmt.Errorf("identify the cluster, whose backups alone expire: %w", err)
	}
	if cluster.UID = string(system.UID); s.options.Policies == nil {
		return cluster, nil, nil
	}
	policies, err := s.options.Policies(ctx)
	return cluster, policies, err
}

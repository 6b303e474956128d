package cli

import (
	"context"
	"errors"
	"fmt"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/direct"
	"cofferdam.dev/cofferdam/internal/service/operator"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// connector chooses the service for a command, once, from its settings.
type connector struct {
	console  *console
	settings *settings

	chosen service.Service
	// client is the operator that has been found, whichever service is chosen.
	client *operator.Client
	// opened are closed when the command ends.
	opened []service.Service
}

func (c *connector) close(ctx context.Context) {
	for _, s := range c.opened {
		s.Close(ctx)
	}
}

// forReading is forWriting, but falls back on the default repository if the cluster cannot tell whether it has
// an operator. Reading that is harmless, and may be how a lost cluster comes back.
func (c *connector) forReading(ctx context.Context) (service.Service, error) {
	return c.choose(ctx, true)
}

// forWriting returns Velero's bucket or the repository if the settings name one, or else the operator if
// there is one, or else the default repository.
func (c *connector) forWriting(ctx context.Context) (service.Service, error) {
	return c.choose(ctx, false)
}

// forBackupPreview does without the operator if the cluster cannot tell whether it has one.
func (c *connector) forBackupPreview(ctx context.Context) (service.Service, error) {
	chosen, err := c.forWriting(ctx)
	if err == nil || c.settings.location != "" || badinput.Is(err) || ctx.Err() != nil {
		return chosen, err
	}
	c.console.meter.Noticef("Warning: this preview lacks the settings of any backup location: %v", err)
	return c.direct()
}

func (c *connector) choose(ctx context.Context, onlyRead bool) (_ service.Service, err error) {
	if c.chosen != nil {
		return c.chosen, nil
	}
	var chosen service.Service
	if c.settings.veleroRepo != "" {
		chosen = c.velero()
	} else if chosen, err = c.ours(ctx, onlyRead); err != nil {
		return nil, err
	}
	c.chosen = chosen
	return chosen, nil
}

// chooseDirect is for a command that never asks the cluster.
func (c *connector) chooseDirect() (err error) {
	c.chosen, err = c.direct()
	return err
}

// ours ignores --velero-repo.
func (c *connector) ours(ctx context.Context, onlyRead bool) (service.Service, error) {
	if c.settings.repo != "" || !c.settings.hasCluster() {
		return c.direct()
	}
	client, err := c.findOperator(ctx)
	switch fallback := c.defaultRepository(); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil:
		return c.serviceOf(client), c.settings.refuse("the operator's location has the key; to open a repository yourself, add --repo", "password-file")
	case errors.Is(err, operator.ErrNotInstalled):
	case onlyRead && !badinput.Is(err) && fallback.exists():
		c.console.meter.Noticef("Warning: %v", err)
	default:
		return nil, fmt.Errorf("%w; to do without the operator, give --repo%s or set %s", err, fallback.hint(), settingVariables["repo"])
	}
	return c.direct()
}

func (c *connector) direct() (*direct.Service, error) {
	s := direct.New(c.directOptions())
	c.opened = append(c.opened, s)
	return s, c.settings.refuse("it names a location of the operator, and this command works on a repository directly", "storage-location")
}

func (c *connector) velero() *direct.Velero {
	return direct.NewVelero(c.directOptions(), c.settings.veleroConfig)
}

func (c *connector) directOptions() direct.Options {
	return direct.Options{
		Env: c.settings.env(), Observer: c.console.meter, Repository: c.repositoryConfig,
		Connect: c.settings.connect, HasCluster: c.settings.hasCluster, Policies: c.policies,
	}
}

func (c *connector) repositoryConfig(ctx context.Context, access service.Access) (config repository.Config, created bool, err error) {
	if config, err = c.settings.localConfig(); err != nil {
		return config, false, err
	}
	if c.settings.repo == "" {
		created, err = c.defaultRepository().use(ctx, &config, access == service.AddBackups)
		return config, created, err
	}
	if config.Location, err = repository.ParseLocation(c.settings.repo); err == nil && config.Password == "" {
		err = badinput.Errorf("no key: set %s or give --password-file; there is no default key", passwordVariable)
	}
	return config, false, err
}

func (c *connector) policies(ctx context.Context) (catalog.Policies, error) {
	client, err := c.findOperator(ctx)
	if errors.Is(err, operator.ErrNotInstalled) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for Schedules that keep backups: %w", err)
	}
	return client.Policies(ctx, nil)
}

// onlyOperator is for the commands that only the operator serves. A repository in the environment does not matter to them.
func (c *connector) onlyOperator(ctx context.Context) (*operator.Service, error) {
	if err := c.settings.refuse("this command works on the operator's objects, not on a repository", "repo", "password-file"); err != nil {
		return nil, err
	}
	return c.operator(ctx)
}

// operator is for the commands to which --repo means something else.
func (c *connector) operator(ctx context.Context) (*operator.Service, error) {
	client, err := c.operatorClient(ctx)
	if err != nil {
		return nil, err
	}
	return c.serviceOf(client), nil
}

func (c *connector) operatorClient(ctx context.Context) (*operator.Client, error) {
	if !c.settings.hasCluster() {
		return nil, badinput.Errorf("this needs the operator, and no cluster is configured: pass --kubeconfig or set KUBECONFIG")
	}
	client, err := c.findOperator(ctx)
	if errors.Is(err, operator.ErrNotInstalled) {
		return nil, badinput.Errorf("%w in namespace %s: see cofferdam install --help", err, c.settings.env().Namespace)
	}
	return client, err
}

func (c *connector) findOperator(ctx context.Context) (*operator.Client, error) {
	if c.client != nil {
		return c.client, nil
	}
	cluster, err := c.settings.connect()
	if err == nil {
		c.client, err = operator.Find(ctx, cluster, c.settings.env().Namespace)
	}
	return c.client, err
}

func (c *connector) serviceOf(client *operator.Client) *operator.Service {
	s := operator.NewService(client, operator.Options{
		Observer: c.console.meter, Location: c.settings.location, Env: c.settings.env(), Overrides: c.settings.overrides(), Local: c.settings.localConfig,
	})
	c.opened = append(c.opened, s)
	return s
}

// ask makes a request about some objects to the service that connect returns.
func ask[S, R any](ctx context.Context, connect func(context.Context) (S, error), request func(S, context.Context, service.Choice) (R, error), c service.Choice) (none R, _ error) {
	s, err := connect(ctx)
	if err != nil {
		return none, err
	}
	return request(s, ctx, c)
}

func (c *connector) listBackups(ctx context.Context, choice service.Choice) ([]*v1alpha1.Backup, error) {
	return ask(ctx, c.forReading, service.Service.ListBackups, choice)
}

func (c *connector) listRestores(ctx context.Context, choice service.Choice) ([]*v1alpha1.Restore, error) {
	return ask(ctx, c.forReading, service.Service.ListRestores, choice)
}

func (c *connector) listSchedules(ctx context.Context, choice service.Choice) ([]*v1alpha1.Schedule, error) {
	return ask(ctx, c.onlyOperator, (*operator.Service).ListSchedules, choice)
}

func (c *connector) listLocations(ctx context.Context, choice service.Choice) ([]*v1alpha1.BackupStorageLocation, error) {
	return ask(ctx, c.onlyOperator, (*operator.Service).ListLocations, choice)
}

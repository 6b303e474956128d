package install

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/proxy"
)

const (
	// ProxySecret holds those of the operator's proxy variables that have a password. The chart moves them there.
	ProxySecret = "cofferdam-proxy"
	// proxyRevisionAnnotation changes with that Secret, so that the operator starts again. A hash would give the password away.
	proxyRevisionAnnotation = "cofferdam.dev/proxy-revision"
)

// takeProxyVariables moves them out of env.
func takeProxyVariables(env map[string]string) map[string]string {
	taken := map[string]string{}
	for name, value := range env {
		if proxy.IsVariable(name) {
			taken[name] = value
			delete(env, name)
		}
	}
	return taken
}

// resolveProxy gives the operator this machine's proxy in place of the installed one, and then the variables that were
// given by name. One that was given as empty turns this machine's away, at upgrades too.
func (p *OperatorPlan) resolveProxy(ctx context.Context, installed map[string]string) error {
	stored, err := p.readProxySecret(ctx)
	if err != nil {
		return err
	}
	if !p.options.ResetSettings {
		maps.Copy(installed, stored)
	}
	operator, variables := &p.values.Operator, maps.Clone(installed)
	operator.Env = maps.Clone(operator.Env)
	given := takeProxyVariables(operator.Env)
	local := p.options.Proxy.Variables()
	if p.options.Proxy.IsSet() || p.options.RemoveProxy {
		maps.DeleteFunc(variables, func(name, value string) bool { return value != "" && !strings.EqualFold(name, "NO_PROXY") })
		maps.DeleteFunc(local, func(name, _ string) bool {
			_, upper := variables[name]
			_, lower := variables[strings.ToLower(name)]
			return upper || lower
		})
	}
	maps.Copy(variables, local)
	for name := range given {
		maps.DeleteFunc(variables, func(other, _ string) bool { return strings.EqualFold(name, other) })
		delete(local, strings.ToUpper(name))
	}
	maps.Copy(variables, given)
	if err := proxy.Read(func(name string) string { return variables[name] }).Validate(); err != nil {
		return err
	}
	if len(local) > 0 && !maps.Equal(variables, installed) {
		p.noticef("The operator and its movers get this machine's %s. If pods need another proxy, or none, set %s.",
			strings.Join(slices.Sorted(maps.Keys(local)), ", "), proxy.PodVariable)
	}
	if len(variables) > 0 {
		maps.Copy(variables, operator.Env)
		operator.Env = variables
	}
	p.values.revision = p.proxyRevision(stored)
	return nil
}

func (p *OperatorPlan) proxyRevision(stored map[string]string) int {
	if p.installed == nil {
		return 1
	}
	revision, _ := strconv.Atoi(p.installed.Deployment.Spec.Template.Annotations[proxyRevisionAnnotation])
	for name, value := range stored {
		if p.values.Operator.Env[name] != value {
			return revision + 1
		}
	}
	return max(revision, 1)
}

func (p *OperatorPlan) readProxySecret(ctx context.Context) (map[string]string, error) {
	if p.installed == nil {
		return nil, nil
	}
	secret, err := p.cluster.Typed.CoreV1().Secrets(p.options.Namespace).Get(ctx, ProxySecret, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read Secret %s: %w", ProxySecret, err)
	}
	stored := map[string]string{}
	for name, value := range secret.Data {
		if isOperators(secret) {
			stored[name] = string(value)
		}
	}
	return stored, nil
}

func (m manifest) isProxySecret() bool { return m.GetKind() == "Secret" && m.GetName() == ProxySecret }

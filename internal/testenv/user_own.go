package testenv

import "testing"

// NewBareUser returns a User of any cluster who has only its kubeconfig: no repository, key or image.
func NewBareUser(t testing.TB, c *Cluster, home string) *User {
	t.Helper()
	return &User{Cluster: c, Home: home, t: t, binary: Binary(t), Env: []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + c.Kubeconfig}}
}

// With returns the same user with further variables, each NAME=VALUE.
func (u *User) With(variables ...string) *User {
	same := *u
	same.Env = append(append([]string{}, u.Env...), variables...)
	return &same
}

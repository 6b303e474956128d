package mover

import (
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// CheckEndpoint returns a usage error for a store's address that cannot work in a pod.
func CheckEndpoint(endpoint string) error {
	if !isLoopback(endpoint) {
		return nil
	}
	return badinput.Errorf("pods cannot reach the repository at %s, which to a pod means itself: "+
		"give the address that pods use with %s or COFFERDAM_POD_ENDPOINT", endpoint, option.PodEndpoint)
}

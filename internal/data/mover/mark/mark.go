// Package mark names the labels and annotations on what Cofferdam makes for the length of a
// run. Runs of different versions read each other's, so they never change.
package mark

import (
	"crypto/sha256"
	"fmt"
)

// Labels.
const (
	// Temporary is "true" on Cofferdam's namespace and on every object that serves a run.
	Temporary = "cofferdam.dev/temporary"
	// Runner identifies the run that made an object, and names the Lease that it renews.
	Runner = "cofferdam.dev/runner"
	// Job names, on a mover's pod, its Job. An annotation of the same name shows a changed label.
	Job = "cofferdam.dev/job"
	// Overwriting is on a claim while a restore in place writes to it, and names the namespace that has that run's Lease.
	Overwriting = "cofferdam.dev/overwriting"
	// Component is Mover, Holder, Alias or Lease.
	Component = "app.kubernetes.io/component"
	// ManagedBy is Product.
	ManagedBy = "app.kubernetes.io/managed-by"
)

// Values of labels.
const (
	Product = "cofferdam"
	Mover   = "mover"
	Holder  = "holder"
	Alias   = "alias"
	Lease   = "run"
)

// Gate is the scheduling gate that a mover's pod waits behind until its run has claimed it.
const Gate = "cofferdam.dev/claimed"

// Annotations.
const (
	// Run is the run's kind/name, and RunUID its UID.
	Run    = "cofferdam.dev/run"
	RunUID = "cofferdam.dev/run-uid"
	// Claim names the volume that a mover reads or writes.
	Claim = "cofferdam.dev/claim"
	// Work is what a mover does, as JSON.
	Work = "cofferdam.dev/work"
	// Booking is what a mover takes of its node, as JSON.
	Booking = "cofferdam.dev/booking"
	// HolderNamespaces lists, on a Lease, where its runner may have holders.
	HolderNamespaces = "cofferdam.dev/holder-namespaces"
	// ReservedNamespaces lists, on a Lease, where its runner may have stopped workloads.
	ReservedNamespaces = "cofferdam.dev/reserved-namespaces"
	// Replaces holds, on a new claim, the UID of the lost one.
	Replaces = "cofferdam.dev/replaces"
	// PassedOn holds, on a node-local claim that is a copy, the node that passed it to its source's, and the time by that node's clock.
	PassedOn = "cofferdam.dev/passed-on"
	// HandedBack holds the PassedOn for which another claim was last handed back to the scheduler.
	HandedBack = "cofferdam.dev/handed-back"
	// Heartbeat changes on a holder, and on a Job that keeps room for movers, for as long as its runner lives.
	Heartbeat = "cofferdam.dev/heartbeat"
)

// Digest is short enough for a name or a label.
func Digest(parts ...string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// DrillPrefix starts the names of a drill's namespaces.
const DrillPrefix = "cofferdam-drill-"

// The type and key of the Secret that holds a lost claim while it is being replaced.
const (
	LostClaimType = "cofferdam.dev/lost-claim"
	LostClaimKey  = "replacement.json"
)

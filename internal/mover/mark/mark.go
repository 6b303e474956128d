// Package mark names the labels and annotations on what Cofferdam makes for the length of a
// run. Runs of different versions read each other's, so they never change.
package mark

// Labels.
const (
	// Temporary is "true" on Cofferdam's namespace and on every object that serves a run.
	Temporary = "cofferdam.dev/temporary"
	// Runner identifies the process that made an object, and names the Lease that it renews.
	Runner = "cofferdam.dev/runner"
	// Component is Mover, Holder or Lease.
	Component = "app.kubernetes.io/component"
	// ManagedBy is Product.
	ManagedBy = "app.kubernetes.io/managed-by"
)

// Values of labels.
const (
	Product = "cofferdam"
	Mover   = "mover"
	Holder  = "holder"
	Lease   = "run"
)

// Annotations.
const (
	// Run is the run's kind/name, and RunUID its UID.
	Run    = "cofferdam.dev/run"
	RunUID = "cofferdam.dev/run-uid"
	// Claim is the namespace/name of the claim that a mover reads or writes.
	Claim = "cofferdam.dev/claim"
	// Booking is what a mover takes of its node, as JSON.
	Booking = "cofferdam.dev/booking"
	// HolderNamespaces lists, on a Lease, where its runner may have holders.
	HolderNamespaces = "cofferdam.dev/holder-namespaces"
	// ReservedNamespaces lists, on a Lease, where its runner may have stopped workloads.
	ReservedNamespaces = "cofferdam.dev/reserved-namespaces"
	// Heartbeat changes on a holder for as long as its runner lives.
	Heartbeat = "cofferdam.dev/heartbeat"
)

package v1alpha1

// ChangedBlocksAnnotation with the value "false", on a claim or its StorageClass, has a block volume read whole, and no base snapshot kept for it.
const ChangedBlocksAnnotation = Group + "/changed-blocks"

// BlockMethod is which blocks of a volume were read. Whichever it is, the backup holds the whole volume.
type BlockMethod string

// The ways to read a block volume.
const (
	// BlocksAll is every block.
	BlocksAll BlockMethod = "All"
	// BlocksAllocated are those that the driver says were ever written.
	BlocksAllocated BlockMethod = "Allocated"
	// BlocksChanged are those that the driver says have changed since an earlier backup.
	BlocksChanged BlockMethod = "Changed"
)

// BlockRead is how a backup read a block volume.
type BlockRead struct {
	Method BlockMethod `json:"method"`
	// Bytes is what was read from the device.
	Bytes int64 `json:"bytes"`
	// Cause says why a snapshot's Method is not BlocksChanged.
	Cause string `json:"cause,omitempty"`
}

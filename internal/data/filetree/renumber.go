package filetree

import "cofferdam.dev/cofferdam/internal/data/filetree/sidecar"

// Shift moves the IDs of one block to the same places in another. The zero value moves none.
type Shift struct{ From, To, Size uint32 }

// Apply returns an ID outside the block as it is.
func (s Shift) Apply(id uint32) uint32 {
	if id-s.From < s.Size {
		return id - s.From + s.To
	}
	return id
}

// Renumbering gives restored files other owners and groups.
type Renumbering struct{ Users, Groups Shift }

// before returns a visitor that hands visit the renumbered records.
func (n Renumbering) before(visit func(*sidecar.Record) error) func(*sidecar.Record) error {
	if n == (Renumbering{}) {
		return visit
	}
	return func(saved *sidecar.Record) error {
		r := *saved
		r.UID, r.GID = n.Users.Apply(r.UID), n.Groups.Apply(r.GID)
		return visit(&r)
	}
}

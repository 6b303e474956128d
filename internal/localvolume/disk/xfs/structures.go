package xfs

import (
	"encoding/binary"
	"hash/crc32"
)

const null32 = 1<<32 - 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// record is one on-disk structure. Its fields are big-endian, and are set by their byte
// offset; the comments give the specification's names.
type record []byte

func (r record) u16(at int, value uint16) { binary.BigEndian.PutUint16(r[at:], value) }
func (r record) u64(at int, value uint64) { binary.BigEndian.PutUint64(r[at:], value) }

// u32 sets consecutive fields.
func (r record) u32(at int, values ...uint32) {
	for i, value := range values {
		binary.BigEndian.PutUint32(r[at+4*i:], value)
	}
}

func (r record) fillWithNull(from, to int) {
	for i := from; i < to; i++ {
		r[i] = 0xff
	}
}

// seal sets the checksum, the only little-endian field. It comes last.
func (r record) seal(at int) {
	binary.LittleEndian.PutUint32(r[at:], crc32.Checksum(r, castagnoli))
}

func (r record) part(index, size int) record { return r[index*size : (index+1)*size] }

// headers returns the first blocks of an allocation group.
func (l layout) headers(group uint32) []byte {
	r := make(record, headerBlocks*blockSize)
	l.superblock(r.part(0, sectorSize))
	l.freeSpaceHeader(r.part(1, sectorSize), group)
	l.inodeHeader(r.part(2, sectorSize), group)
	l.freeList(r.part(3, sectorSize), group)

	var extents, chunks [][]uint32
	for _, e := range l.free(group) {
		extents = append(extents, []uint32{e.start, e.length})
	}
	if group == 0 {
		const counts = chunkInodes<<8 | (chunkInodes - usedInodes) // ir_holemask, ir_count, ir_freecount
		chunks = [][]uint32{{rootInode, counts, null32, null32 &^ (1<<usedInodes - 1)}}
	}
	l.treeRoot(r, group, byBlockRoot, "AB3B", extents)
	l.treeRoot(r, group, bySizeRoot, "AB3C", extents)
	l.treeRoot(r, group, inodeRoot, "IAB3", chunks)
	l.treeRoot(r, group, freeInodeRoot, "FIB3", chunks)
	return r
}

func (l layout) superblock(r record) {
	const (
		version   = 0xb4a5 // 5, with the feature bits that version 5 implies
		features2 = 0x18a  // lazy counters, attr2, 32-bit project IDs, checksums
		roCompat  = 0x1    // free inode tree
		incompat  = 0xb    // file types in directories, sparse inodes, big times
	)
	var free uint64
	for group := range l.groups {
		free += uint64(l.freeBlocks(group)) + freeListBlocks
	}
	copy(r, "XFSB")
	r.u32(4, blockSize)
	r.u64(8, uint64(l.blocks))
	copy(r[32:], l.uuid[:])
	r.u64(48, logGroup<<l.groupBits()|headerBlocks)       // sb_logstart
	r.u64(56, rootInode)                                  // sb_rootino
	r.u64(64, rootInode+1)                                // sb_rbmino
	r.u64(72, rootInode+2)                                // sb_rsumino
	r.u32(80, 1, l.groupBlocks, l.groups, 0, l.logBlocks) // sb_rextsize, agblocks, agcount, rbmblocks, logblocks
	r.u16(100, version)
	r.u16(102, sectorSize)
	r.u16(104, inodeSize)
	r.u16(106, blockSize/inodeSize)
	copy(r[120:], []byte{12, 9, 9, 3, l.groupBits()}) // sb_blocklog, sectlog, inodelog, inopblog, agblklog
	r[127] = 100                                      // sb_imax_pct: small files may fill the volume
	r.u64(128, chunkInodes)                           // sb_icount
	r.u64(136, chunkInodes-usedInodes)                // sb_ifree
	r.u64(144, free)                                  // sb_fdblocks
	r.u32(180, chunkBlocks)                           // sb_inoalignmt
	r.u32(196, 1, features2, features2)               // sb_logsunit, features2, bad_features2
	r.u32(212, roCompat, incompat)
	r.u32(228, chunkBlocks/2) // sb_spino_align
	r.seal(224)
}

func (l layout) freeSpaceHeader(r record, group uint32) {
	free := l.free(group)
	copy(r, "XAGF")
	r.u32(4, 1, group, l.length(group))                      // agf_versionnum, seqno, length
	r.u32(16, byBlockRoot, bySizeRoot)                       // agf_roots
	r.u32(28, 1, 1)                                          // agf_levels
	r.u32(40, 1, freeListBlocks, freeListBlocks)             // agf_flfirst, fllast, flcount
	r.u32(52, l.freeBlocks(group), free[len(free)-1].length) // agf_freeblks, longest
	copy(r[64:], l.uuid[:])
	r.seal(216)
}

func (l layout) inodeHeader(r record, group uint32) {
	var count, free, newest uint32 = 0, 0, null32
	if group == 0 {
		count, free, newest = chunkInodes, chunkInodes-usedInodes, rootInode
	}
	copy(r, "XAGI")
	r.u32(4, 1, group, l.length(group))                  // agi_versionnum, seqno, length
	r.u32(16, count, inodeRoot, 1, free, newest, null32) // agi_count, root, level, freecount, newino, dirino
	r.fillWithNull(40, 296)                              // agi_unlinked
	copy(r[296:], l.uuid[:])
	r.u32(328, freeInodeRoot, 1) // agi_free_root, free_level
	r.seal(312)
}

func (l layout) freeList(r record, group uint32) {
	const slots = 36
	copy(r, "XAFL")
	r.u32(4, group)
	copy(r[8:], l.uuid[:])
	r.fillWithNull(slots, len(r))
	for i := range freeListBlocks {
		r.u32(slots+4*(1+i), l.freeListStart(group)+uint32(i))
	}
	r.seal(32)
}

// treeRoot writes a B+tree of one leaf to a block of headers.
func (l layout) treeRoot(headers record, group, block uint32, magic string, entries [][]uint32) {
	r := headers.part(int(block), blockSize)
	copy(r, magic)
	r.u16(6, uint16(len(entries)))                       // bb_numrecs
	r.u32(8, null32, null32)                             // bb_leftsib, rightsib
	r.u64(16, uint64(l.offset(group, block)/sectorSize)) // bb_blkno
	copy(r[32:], l.uuid[:])
	r.u32(48, group) // bb_owner
	for i, entry := range entries {
		r.u32(56+4*i*len(entry), entry...)
	}
	r.seal(52)
}

func (l layout) inodeChunk() []byte {
	const (
		directory, regular         = 0o040000, 0o100000
		localFormat, extentsFormat = 1, 2
		newBitmap                  = 0x4
	)
	chunk := make(record, chunkInodes*inodeSize)
	for i := range chunkInodes {
		r := chunk.part(i, inodeSize)
		copy(r, "IN")
		r[4] = 3          // di_version
		r.u32(96, null32) // di_next_unlinked
		r.u64(152, uint64(rootInode+i))
		copy(r[160:], l.uuid[:])
		switch {
		case i == 0:
			l.useInode(r, directory|0o777, localFormat, 2)
			r.u64(56, 6)          // di_size: a short directory with no entries
			r.u32(178, rootInode) // its parent
		case i < usedInodes:
			l.useInode(r, regular, extentsFormat, 1)
			if i == 1 {
				r.u16(90, newBitmap) // di_flags
			}
		}
		r.seal(100)
	}
	return chunk
}

func (l layout) useInode(r record, mode uint16, format byte, links uint32) {
	const bigTime, bigTimeEpoch = 0x8, 1 << 31 * 1e9 // nanoseconds before 1970
	r.u16(2, mode)
	r[5] = format
	r.u32(16, links)
	for _, at := range []int{32, 40, 48, 144} { // di_atime, mtime, ctime, crtime
		r.u64(at, uint64(l.created.UnixNano())+bigTimeEpoch)
	}
	r[83] = 2           // di_aformat: extents
	r.u64(104, 1)       // di_changecount
	r.u64(120, bigTime) // di_flags2
}

// cleanLog returns the start of a log whose only record says that the file system was unmounted.
func (l layout) cleanLog() []byte {
	const cycle, transaction = 1, 0xb0c0d0d0
	r := make(record, 2*sectorSize)
	r.u32(0, 0xfeedbabe, cycle, 2, sectorSize) // h_magicno, cycle, version, len
	r.u32(16, cycle, 0, cycle, 0)              // h_lsn, tail_lsn
	r.u32(36, null32, 1, transaction)          // h_prev_block, num_logops, cycle_data
	r.u32(300, 1)                              // h_fmt: little-endian Linux
	copy(r[304:], l.uuid[:])
	r.u32(320, 32<<10) // h_size

	operation := r.part(1, sectorSize)
	operation.u32(0, cycle, 8)              // the cycle stands in for oh_tid; oh_len
	copy(operation[8:], []byte{0xaa, 0x20}) // oh_clientid: the log; oh_flags: unmount
	copy(operation[12:], "nU")
	return r
}

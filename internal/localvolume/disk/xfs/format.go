// Package xfs writes an empty XFS file system, so that nodes need no mkfs.
//
// It writes one fixed variant of version 5: 4 KiB blocks, 512-byte sectors and inodes, with
// checksums, the free inode tree, sparse inodes and 64-bit times. Linux 5.10 mounts it.
// The structures are described in "XFS Algorithms & Data Structures".
package xfs

import (
	"crypto/rand"
	"fmt"
	"io"
	"math/bits"
	"time"
)

const (
	// MinSize is two allocation groups of the least size that XFS allows.
	MinSize = 32 << 20
	// SizeStep divides the size of every file system.
	SizeStep = 1 << 20

	blockSize  = 4096
	sectorSize = 512
	inodeSize  = 512

	maxGroupBlocks = 1 << 27 // 512 GiB

	// Every allocation group starts with a block of headers and the roots of four trees.
	byBlockRoot   = 1
	bySizeRoot    = 2
	inodeRoot     = 3
	freeInodeRoot = 4
	headerBlocks  = 5

	// The allocator keeps a few blocks in hand for its own trees.
	freeListBlocks = 4

	// The first chunk of inodes is where xfs_repair expects it: aligned, after group 0's free list.
	chunkStart  = 16
	chunkInodes = 64
	chunkBlocks = chunkInodes * inodeSize / blockSize
	rootInode   = chunkStart * blockSize / inodeSize
	usedInodes  = 3 // the root directory, and the real-time bitmap and summary

	logGroup = 1
)

// layout is the geometry of one file system. Lengths are in blocks.
type layout struct {
	blocks      int64
	groups      uint32
	groupBlocks uint32
	logBlocks   uint32
	uuid        [16]byte
	created     time.Time
}

type extent struct{ start, length uint32 }

// Format writes an empty file system of size bytes to an image, which must read as zeros.
// Anyone may write to its root directory.
func Format(image io.WriterAt, size int64) error {
	if size < MinSize || size%SizeStep != 0 {
		return fmt.Errorf("cannot format %d bytes: the size must be a whole number of MiB, at least %d", size, MinSize>>20)
	}
	l := plan(size / blockSize)
	for group := range l.groups {
		if _, err := image.WriteAt(l.headers(group), l.offset(group, 0)); err != nil {
			return err
		}
	}
	if _, err := image.WriteAt(l.inodeChunk(), l.offset(0, chunkStart)); err != nil {
		return err
	}
	_, err := image.WriteAt(l.cleanLog(), l.offset(logGroup, headerBlocks))
	return err
}

func plan(blocks int64) layout {
	const mib = SizeStep / blockSize
	// Growth adds groups of the same size, so small file systems get few and large ones.
	groups := int64(2)
	if blocks >= 4096*mib {
		groups = max(4, divideUp(blocks, maxGroupBlocks))
	}
	// A multiple of 64 keeps the last group legal, now and after growing by whole MiB.
	groupBlocks := divideUp(divideUp(blocks, groups), 64) * 64
	l := layout{
		blocks:      blocks,
		groups:      uint32(divideUp(blocks, groupBlocks)),
		groupBlocks: uint32(groupBlocks),
		logBlocks:   uint32(max(8*mib, min(blocks/32, 64*mib), min(blocks/2048, 1024*mib))),
		created:     time.Now(),
	}
	_, _ = rand.Read(l.uuid[:]) // never fails
	return l
}

func divideUp(a, b int64) int64 { return (a + b - 1) / b }

func (l layout) offset(group, block uint32) int64 {
	return (int64(group)*int64(l.groupBlocks) + int64(block)) * blockSize
}

func (l layout) groupBits() uint8 { return uint8(bits.Len32(l.groupBlocks - 1)) }

func (l layout) length(group uint32) uint32 {
	return uint32(min(int64(l.groupBlocks), l.blocks-int64(group)*int64(l.groupBlocks)))
}

func (l layout) freeListStart(group uint32) uint32 {
	if group == logGroup {
		return headerBlocks + l.logBlocks
	}
	return headerBlocks
}

// free returns a group's free space, which is in order both of position and of length.
func (l layout) free(group uint32) []extent {
	start := l.freeListStart(group) + freeListBlocks
	if group != 0 {
		return []extent{{start, l.length(group) - start}}
	}
	const end = chunkStart + chunkBlocks
	return []extent{{start, chunkStart - start}, {end, l.length(group) - end}}
}

func (l layout) freeBlocks(group uint32) (total uint32) {
	for _, e := range l.free(group) {
		total += e.length
	}
	return total
}

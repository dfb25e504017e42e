package core

import "math/bits"

// Slice returns n bytes of the operation's buffer from offset on, or nil if
// they span two pieces of a vector.
func (op *Op) Slice(offset, n int) []byte {
	if op.Vector == nil {
		return op.Buffer[offset : offset+n]
	}
	for _, piece := range op.Vector {
		if offset < len(piece) {
			if offset+n > len(piece) {
				return nil
			}
			return piece[offset : offset+n]
		}
		offset -= len(piece)
	}
	return nil
}

// Gather fills dst from the operation's buffer, starting at offset.
func (op *Op) Gather(dst []byte, offset int) {
	if op.Vector == nil {
		copy(dst, op.Buffer[offset:])
		return
	}
	for _, piece := range op.Vector {
		skip := min(offset, len(piece))
		offset -= skip
		dst = dst[copy(dst, piece[skip:]):]
	}
}

// Scatter copies src into the operation's buffer, starting at offset.
func (op *Op) Scatter(offset int, src []byte) {
	if op.Vector == nil {
		copy(op.Buffer[offset:], src)
		return
	}
	for _, piece := range op.Vector {
		skip := min(offset, len(piece))
		offset -= skip
		src = src[copy(piece[skip:], src):]
	}
}

const (
	smallestBlock = 64
	pooledClasses = 11      // up to 64 KiB
	pooledBytes   = 8 << 20 // beyond this, freed blocks go to the collector
)

// blocks recycles the memory that holds copied sends and unexpected messages.
type blocks struct {
	free  [pooledClasses][][]byte
	bytes int
}

func blockClass(n int) int { return bits.Len(uint(max(n, smallestBlock)-1) / smallestBlock) }

// blockSize returns the memory that a block of n bytes takes.
func blockSize(n int) int {
	if class := blockClass(n); class < pooledClasses {
		return smallestBlock << class
	}
	return n
}

func (b *blocks) get(n int) []byte {
	class := blockClass(n)
	if class >= pooledClasses || len(b.free[class]) == 0 {
		return make([]byte, n, blockSize(n))
	}
	last := len(b.free[class]) - 1
	block := b.free[class][last]
	b.free[class][last], b.free[class] = nil, b.free[class][:last]
	b.bytes -= cap(block)
	return block[:n]
}

func (b *blocks) put(block []byte) {
	if class := blockClass(cap(block)); class < pooledClasses && b.bytes < pooledBytes {
		b.free[class] = append(b.free[class], block)
		b.bytes += cap(block)
	}
}

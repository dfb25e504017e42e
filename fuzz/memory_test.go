package fuzz

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/uet-go/uet/internal/core"
)

const (
	maxLength = 300 << 10
	// blank fills memory before an operation, and poison after it.
	blank  = 0xb1
	poison = 0xde
)

// corpus is the source of every payload, so that the model need not keep copies.
var corpus = func() []byte {
	b := make([]byte, 2*maxLength)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// content returns the payload that belongs to an operation.
func content(id uint64, length int) []byte { return corpus[id*7919%(maxLength-1024):][:length] }

func filled(length int, value byte) []byte { return bytes.Repeat([]byte{value}, length) }

func allAre(b []byte, value byte) bool {
	return len(b) == 0 || b[0] == value && bytes.Equal(b[1:], b[:len(b)-1])
}

func fill(b []byte, value byte) {
	if len(b) > 0 {
		b[0] = value
	}
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}

// lend gives a request its buffer, at times as a vector of uneven pieces.
func (w *world) lend(r *core.Request, buffer []byte) {
	if !w.dice.oneIn(6) {
		r.Buffer = slices.Clip(buffer)
		return
	}
	for range w.dice.below(4) {
		n := w.dice.below(len(buffer) + 1)
		r.Vector, buffer = append(r.Vector, buffer[:n:n]), buffer[n:]
	}
	r.Vector = append(r.Vector, slices.Clip(buffer))
}

// A returned buffer is one that the transport may no longer touch.
type returned struct {
	bytes []byte
	owner *operation
}

// reclaim poisons a buffer. If the transport reads it again, someone receives
// the poison; if it writes to it, checkReclaimed sees.
func (w *world) reclaim(owner *operation, buffer []byte) {
	fill(buffer, poison)
	w.reclaimed = append(w.reclaimed, returned{buffer, owner})
}

func (w *world) checkReclaimed() {
	for _, r := range w.reclaimed {
		w.require(allAre(r.bytes, poison), "memory of %v was written after it was given back", r.owner)
	}
}

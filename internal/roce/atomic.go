//go:build verbs

package roce

import (
	"slices"

	"github.com/uet-go/uet/internal/amo"
	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/wire"
)

// The target's processor carries out every atomic. A device's own are atomic only
// among themselves, and would race with those of UET peers on the same region.

func checkAtomic(h *header) wire.ReturnCode {
	if code := amo.Check(h.atomic, h.datatype); code != wire.CodeOK {
		return code
	}
	size := uint32(amo.Size(h.datatype))
	switch {
	case h.length%size != 0, h.kind == kindFetch && h.length != size, h.kind == kindAtomic && amo.IsCompare(h.atomic):
		return wire.CodeAtomicUnsupportedSize
	case !h.has(core.Tagged) && h.offset%uint64(min(size, 8)) != 0:
		return wire.CodeAtomicUnaligned
	}
	return wire.CodeOK
}

// applyAtomic takes the next operands of the current operation.
func (g *target) applyAtomic(payload []byte) verdict {
	in, t := &g.current, g.t
	n, compares := len(payload), amo.IsCompare(in.atomic)
	if compares {
		n /= 2
	}
	if n%amo.Size(in.datatype) != 0 || n > int(in.length-in.at) || in.kind == kindFetch && n == 0 {
		return malformed
	}
	var memory []byte
	if in.region != nil {
		memory = in.region.Bytes[in.offset:]
	} else if memory = in.message.Target(); len(memory) != int(in.length) {
		h := in.header
		return g.refuse(&h, wire.CodeUnsupportedSize)
	}
	memory = memory[in.at:][:n]
	if in.kind == kindFetch {
		amo.Swap(in.datatype, g.out.add(&header{kind: kindData, id: in.id, size: uint32(n)}), memory)
	}
	t.operands = slices.Grow(t.operands[:0], len(payload))[:len(payload)]
	amo.Swap(in.datatype, t.operands, payload)
	if compares {
		amo.Compare(in.atomic, in.datatype, memory, t.operands[n:2*n], t.operands[:n])
	} else {
		amo.Apply(in.atomic, in.datatype, memory, t.operands)
	}
	return g.advance(uint32(n))
}

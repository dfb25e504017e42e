package pds

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/uet-go/uet/wire"
)

// A window holds what a receiver knows beyond its cumulative ACK. A PDC has one
// only while packets are out of order or responses are stored.
type window struct {
	bitmap []uint64 // a ring with a bit for each packet received past a hole
	held   int      // bits set
	end    seq      // 1 past the highest packet received
	stored []stored // in order of seq
	spans  [4]span  // what the next ACKs must report
	used   int      // spans
}

// A stored is a guaranteed response (UET §3.5.11.4.3).
type stored struct {
	seq      seq
	response wire.SESResponse
	length   uint8
	data     [MaxAckData]byte
}

func (w *window) word(s seq) *uint64 { return &w.bitmap[int(s>>6)&(len(w.bitmap)-1)] }

func (w *window) has(s seq) bool { return s < w.end && *w.word(s)>>(s&63)&1 != 0 }

func (w *window) add(s seq) {
	*w.word(s) |= 1 << (s & 63)
	w.held++
}

// consumeFrom clears the unbroken run of bits from s on and returns its end.
func (w *window) consumeFrom(s seq) seq {
	for w.held > 0 {
		word := w.word(s)
		run := bits.TrailingZeros64(^(*word >> (s & 63)))
		if run == 0 {
			break
		}
		*word &^= (1<<run - 1) << (s & 63)
		w.held -= run
		s += seq(run)
	}
	return s
}

// sack returns a bit for each of the 64 packets from s on, given that all
// before next have arrived.
func (w *window) sack(s, next seq) (bitmap uint64) {
	if w != nil && w.held > 0 && s < w.end {
		bitmap = *w.word(s)>>(s&63) | *w.word(s + 64)<<(64-s&63)
		bitmap &= 1<<min(w.end-s, 64) - 1
	}
	if s < next {
		bitmap |= 1<<min(next-s, 64) - 1
	}
	return bitmap
}

func (w *window) search(s seq) (int, bool) {
	return slices.BinarySearchFunc(w.stored, s, func(r stored, s seq) int { return cmp.Compare(r.seq, s) })
}

func (w *window) find(s seq) *stored {
	if w != nil {
		if i, found := w.search(s); found {
			return &w.stored[i]
		}
	}
	return nil
}

// clear drops the responses before s and returns how many there were.
func (w *window) clear(s seq) int {
	n := 0
	for n < len(w.stored) && w.stored[n].seq < s {
		n++
	}
	w.stored = slices.Delete(w.stored, 0, n)
	return n
}

func (p *PDC) store(s seq, r *Reply) {
	w := p.needWindow()
	entry := stored{seq: s, response: r.Response, length: uint8(len(r.Data))}
	copy(entry.data[:], r.Data)
	i := len(w.stored)
	for i > 0 && w.stored[i-1].seq > s {
		i--
	}
	w.stored = slices.Insert(w.stored, i, entry)
	p.layer.stored++
}

func (p *PDC) needWindow() *window {
	if p.rx.window != nil {
		return p.rx.window
	}
	l := p.layer
	if n := len(l.windows); n > 0 {
		p.rx.window, l.windows = l.windows[n-1], l.windows[:n-1]
	} else {
		p.rx.window = &window{bitmap: make([]uint64, 1<<bits.Len(uint(l.opts.Window-1)/64))}
	}
	p.rx.window.end = p.rx.next
	return p.rx.window
}

// tidyWindow gives the window back if it holds nothing.
func (p *PDC) tidyWindow() {
	if w := p.rx.window; w != nil && w.held == 0 && w.used == 0 && len(w.stored) == 0 {
		p.layer.windows, p.rx.window = append(p.layer.windows, w), nil
	}
}

func (p *PDC) dropWindow() {
	if w := p.rx.window; w != nil {
		p.layer.stored -= len(w.stored)
		clear(w.bitmap)
		w.held, w.used, w.stored = 0, 0, w.stored[:0]
		p.tidyWindow()
	}
}

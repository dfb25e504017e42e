package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"time"
)

const (
	blockSection        = 0x0a0d0d0a
	blockInterface      = 1
	blockObsoletePacket = 2
	blockSimplePacket   = 3
	blockPacket         = 6
	byteOrderMagic      = 0x1a2b3c4d

	blockHeadLen    = 8 // type and length
	blockTailLen    = 4 // the length again
	interfaceLen    = 8
	packetFieldsLen = 20

	optionFlags      = 2
	optionResolution = 9
	optionTimeOffset = 14

	maxInterfaces = 1 << 16
)

type pcapng struct {
	*stream
	order      binary.ByteOrder
	interfaces []captureInterface // of the current section
}

type captureInterface struct {
	link           linkType
	snapLength     int
	ticksPerSecond uint64
	offsetSeconds  int64
}

func (f *pcapng) next(r *record) error {
	for {
		kind, size, err := f.blockHead()
		if err != nil {
			return err
		}
		switch kind {
		case blockInterface, blockPacket, blockObsoletePacket, blockSimplePacket:
		default:
			f.skip(size + blockTailLen)
			continue
		}
		if size+blockTailLen > maxRecord {
			return fmt.Errorf("the file is damaged: a block claims %d bytes", size)
		}
		body := f.take(size + blockTailLen)
		body = body[:min(len(body), size)]
		switch kind {
		case blockSimplePacket:
			return f.simplePacket(r, body)
		case blockPacket, blockObsoletePacket:
			return f.packet(r, kind, body)
		}
		if err := f.addInterface(body); err != nil {
			return err
		}
	}
}

// blockHead starts a block and returns how much of its body is left.
func (f *pcapng) blockHead() (kind uint32, size int, err error) {
	b, err := f.start(blockHeadLen)
	if err != nil {
		return 0, 0, err
	}
	head, read := [blockHeadLen]byte(b), blockHeadLen
	if le.Uint32(b) == blockSection {
		switch magic := f.take(4); {
		case f.err != nil:
			return 0, 0, f.err
		case le.Uint32(magic) == byteOrderMagic:
			f.order = le
		case be.Uint32(magic) == byteOrderMagic:
			f.order = be
		default:
			return 0, 0, ErrNotCapture
		}
		f.interfaces, read = f.interfaces[:0], read+4
	}
	kind, length := le.Uint32(head[:]), le.Uint32(head[4:])
	if f.order == be {
		kind, length = bits.ReverseBytes32(kind), bits.ReverseBytes32(length)
	}
	if size = int(length) - read - blockTailLen; size < 0 || size%4 != 0 {
		return 0, 0, fmt.Errorf("the file is damaged: a block claims %d bytes", length)
	}
	return kind, size, nil
}

// shortBlock explains a block that lacks its fixed fields.
func (f *pcapng) shortBlock() error {
	if f.err != nil {
		return f.err
	}
	return errors.New("the file is damaged: a block is too short for its type")
}

func (f *pcapng) addInterface(body []byte) error {
	if len(body) < interfaceLen {
		return f.shortBlock()
	}
	if len(f.interfaces) == maxInterfaces {
		return fmt.Errorf("the file describes more than %d interfaces", maxInterfaces)
	}
	i := captureInterface{link: linkType(f.order.Uint16(body)), snapLength: int(f.order.Uint32(body[4:])), ticksPerSecond: 1e6}
	if v := f.option(body[interfaceLen:], optionResolution); len(v) == 1 {
		if i.ticksPerSecond = ticksPerSecond(v[0]); i.ticksPerSecond == 0 {
			return fmt.Errorf("the file is damaged: time resolution %#x", v[0])
		}
	}
	if v := f.option(body[interfaceLen:], optionTimeOffset); len(v) == 8 {
		i.offsetSeconds = int64(f.order.Uint64(v))
	}
	f.interfaces = append(f.interfaces, i)
	return nil
}

// ticksPerSecond decodes a power of 10, or of 2 if the high bit is set. It
// returns 0 if that does not fit.
func ticksPerSecond(resolution uint8) uint64 {
	if resolution&0x80 != 0 {
		return 1 << (resolution & 0x7f)
	}
	if resolution > 19 {
		return 0
	}
	ticks := uint64(1)
	for range resolution {
		ticks *= 10
	}
	return ticks
}

func (i *captureInterface) time(ticks uint64) time.Time {
	high, low := bits.Mul64(ticks%i.ticksPerSecond, uint64(time.Second))
	ns, _ := bits.Div64(high, low, i.ticksPerSecond)
	return time.Unix(int64(ticks/i.ticksPerSecond)+i.offsetSeconds, int64(ns))
}

func (f *pcapng) option(list []byte, code uint16) []byte {
	for len(list) >= 4 {
		found, length := f.order.Uint16(list), int(f.order.Uint16(list[2:]))
		if found == code {
			return clip(list[4:], length)
		}
		list = after(list, 4+padded(length))
	}
	return nil
}

func padded(n int) int { return (n + 3) &^ 3 }

func (f *pcapng) lookUp(id uint32) (*captureInterface, error) {
	if uint64(id) >= uint64(len(f.interfaces)) {
		return nil, fmt.Errorf("the file is damaged: a frame is from interface %d, which it does not describe", id)
	}
	return &f.interfaces[id], nil
}

func (f *pcapng) packet(r *record, kind uint32, body []byte) error {
	if len(body) < packetFieldsLen {
		return f.shortBlock()
	}
	id := f.order.Uint32(body)
	if kind == blockObsoletePacket {
		id = uint32(f.order.Uint16(body))
	}
	i, err := f.lookUp(id)
	if err != nil {
		return err
	}
	ticks := uint64(f.order.Uint32(body[4:]))<<32 | uint64(f.order.Uint32(body[8:]))
	captured, length := int(min(f.order.Uint32(body[12:]), maxRecord)), int(f.order.Uint32(body[16:]))
	body = body[packetFieldsLen:]
	*r = record{link: i.link, time: i.time(ticks), data: clip(body, captured), length: length}
	if flags := f.option(after(body, padded(captured)), optionFlags); len(flags) == 4 {
		r.direction = [4]Direction{1: Inbound, 2: Outbound}[f.order.Uint32(flags)&3]
	}
	return nil
}

func (f *pcapng) simplePacket(r *record, body []byte) error {
	if len(body) < 4 {
		return f.shortBlock()
	}
	i, err := f.lookUp(0)
	if err != nil {
		return err
	}
	length := int(f.order.Uint32(body))
	*r = record{link: i.link, data: clip(body[4:], length), length: length}
	if i.snapLength > 0 {
		r.data = clip(r.data, i.snapLength)
	}
	return nil
}

// clip returns at most the first n bytes of b.
func clip(b []byte, n int) []byte { return b[:max(min(len(b), n), 0)] }

// after returns what follows the first n bytes of b, if anything.
func after(b []byte, n int) []byte { return b[min(len(b), n):] }

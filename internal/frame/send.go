package frame

import (
	"encoding/binary"

	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/crc32c"
	"github.com/uet-go/uet/internal/packet"
	"github.com/uet-go/uet/wire"
)

// Send writes the batch's packets into the link's frames and commits them. The
// caller flushes the link and resets the batch. What the link has no room for
// is lost, and the link counts it.
func (f *Framer) Send(link packet.Link, b *packet.Batch) {
	for i := range b.Runs {
		run := &b.Runs[i]
		if f.domain != nil && !f.domain.CanSeal(run.Count) {
			f.counters[counter.TSSOutInvokeFail] += uint64(run.Count)
			continue
		}
		tos := f.tos[run.Class]
		packets := b.Packets[run.First : run.First+run.Count]
		for len(packets) > 0 && link.Reserve(&f.frames, &run.Route, tos, packets[0].Len()+f.overhead, len(packets)) {
			reserved := packets[:f.frames.Count]
			packets = packets[len(reserved):]
			f.write(&run.To, reserved)
			if f.tap != nil {
				f.tapSent(&run.To, tos, reserved)
			}
			last := reserved[len(reserved)-1].Len()
			link.Commit(last + f.overhead)
			f.counters[counter.TxPackets] += uint64(len(reserved))
			f.counters[counter.TxBytes] += uint64((len(reserved)-1)*run.Size + last)
		}
	}
}

func (f *Framer) write(to *packet.FEP, packets []packet.Out) {
	switch {
	case f.crc:
		f.writeWithCRC(to, packets)
	case f.domain != nil:
		f.writeSealed(to, packets)
	default:
		for i := range packets {
			join(f.frames.Bytes[i*f.frames.Stride:], &packets[i])
		}
	}
}

func join(dst []byte, p *packet.Out) { copy(dst[copy(dst, p.Headers()):], p.Payload) }

func (f *Framer) writeWithCRC(to *packet.FEP, packets []packet.Out) {
	var size int
	var start uint32 // the CRC of the envelope of a packet of that size
	for i := range packets {
		p := &packets[i]
		if p.Len() != size {
			size = p.Len()
			start = crc32c.Update(0, f.fill(&f.sendEnvelope, &f.local, to, f.frames.Ports, size+wire.CRCLen))
		}
		dst := f.frames.Bytes[i*f.frames.Stride:]
		binary.BigEndian.PutUint32(dst[size:], crc32c.Copy(start, dst, p.Headers(), p.Payload))
	}
}

func (f *Framer) tapSent(to *packet.FEP, tos uint8, packets []packet.Out) {
	for i := range packets {
		bytes := f.frames.Bytes[i*f.frames.Stride:][:packets[i].Len()+f.overhead]
		f.tap(Datagram{Sent: true, Peer: *to, Ports: f.frames.Ports, TOS: tos, Bytes: bytes})
	}
}

package udp

import (
	"encoding/binary"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/packet"
	"github.com/uet-go/uet/internal/ports"
)

const (
	// maxRunPackets is the most segments that every kernel with GSO accepts.
	maxRunPackets = 64
	// maxRunBytes leaves room for the Ethernet, IP and UDP headers under 64 KiB,
	// above which the kernel segments in software what the device could have.
	maxRunBytes = 65535 - 22 - ipv6Header - udpHeader
)

// A sender holds the one run that is being written. Each run has a source
// port, and so a socket and a system call, of its own: nothing is gained by
// holding it back, and sending it at Commit keeps its buffer in the cache.
type sender struct {
	gso bool

	fd          int // -1 if the run has no route
	borrowed    bool
	size, count int
	stride      int

	to      sockaddr
	options [2]intOption // the traffic class, then the segment size
	// The first message serves for a whole run too.
	messages [maxRunPackets]message
	iovecs   [maxRunPackets]unix.Iovec
	buffer   []byte
}

func (s *sender) init(v4 bool, index int) {
	var length uint32
	s.to, length = newSockaddr(v4, index)
	s.options[0] = newIntOption(unix.IPPROTO_IPV6, unix.IPV6_TCLASS, 4)
	if v4 {
		s.options[0] = newIntOption(unix.IPPROTO_IP, unix.IP_TOS, 4)
	}
	s.options[1] = newIntOption(unix.SOL_UDP, unix.UDP_SEGMENT, 2)
	for i := range s.messages {
		s.messages[i].attach(&s.to, length, &s.iovecs[i], &s.options[0])
	}
	s.buffer = make([]byte, maxRunBytes+entropyHeader)
}

// Reserve makes room for a run.
func (l *Link) Reserve(f *packet.Frames, r *packet.Route, tos uint8, size, count int) bool {
	if size <= 0 || size > maxRunBytes {
		return false
	}
	s := &l.tx
	header := 0
	if l.info.RawIP {
		header, s.fd, f.Ports = entropyHeader, l.raw, l.claim.OverIP(r)
	} else {
		f.Ports = l.claim.Outgoing(r)
		s.fd = l.block[f.Ports.Source%ports.BlockSize]
		if f.Ports.Source&^(ports.BlockSize-1) != l.claim.Base {
			l.echoFrom(&f.Ports, count)
		}
	}
	s.size, s.stride, s.count = size, header+size, 1
	if count > 1 {
		s.count = min(count, maxRunPackets, (maxRunBytes+header)/s.stride)
	}
	if l.info.RawIP {
		for i := range s.count {
			binary.BigEndian.PutUint32(s.buffer[i*s.stride:], uint32(f.Ports.Source)<<16)
		}
	}
	if isV4(&r.To.IP) != l.v4 {
		s.fd = -1
	}
	s.to.set(l.v4, &r.To.IP, f.Ports.Destination)
	binary.NativeEndian.PutUint32(s.options[0].value[:], uint32(tos))
	f.Bytes, f.Stride, f.Count = s.buffer[header:s.count*s.stride], s.stride, s.count
	return true
}

// echoFrom finds a socket on the source port that another implementation
// used, or else changes the port to one of our own block.
func (l *Link) echoFrom(p *packet.Ports, count int) {
	s := &l.tx
	if p.Source == l.claim.Owner {
		s.fd = l.owner
		return
	}
	if p.Source >= firstUnprivilegedPort && !l.claim.InRange(p.Source) {
		if fd, ok := l.echo.borrow(p.Source); ok {
			s.fd, s.borrowed = fd, true
			return
		}
	}
	p.Source = l.claim.Base + p.Source%ports.BlockSize
	l.counters[counter.TxEntropyNotEchoed] += uint64(min(count, maxRunPackets))
}

// Commit sends the reserved run.
func (l *Link) Commit(lastSize int) {
	s := &l.tx
	run := s.buffer[:s.count*s.stride-s.size+lastSize]
	switch {
	case s.fd < 0:
		l.dropped(unix.ENETUNREACH, s.count)
	case s.count == 1:
		l.dropped(s.sendWhole(run, 1), 1)
	case s.gso:
		l.sendSegmented(run)
	default:
		l.sendEach(run)
	}
	if s.borrowed {
		s.borrowed = false
		l.echo.giveBack()
	}
}

// Flush has nothing to do: Commit has sent it all.
func (l *Link) Flush() {}

func (s *sender) describe(i int, data []byte, options int) {
	s.iovecs[i].Base = &data[0]
	s.iovecs[i].SetLen(len(data))
	s.messages[i].SetControllen(options * sizeofIntOption)
}

func (s *sender) sendWhole(run []byte, options int) syscall.Errno {
	s.describe(0, run, options)
	return sendmsg(s.fd, &s.messages[0])
}

func (l *Link) sendSegmented(run []byte) {
	s := &l.tx
	binary.NativeEndian.PutUint16(s.options[1].value[:], uint16(s.size))
	errno := s.sendWhole(run, 2)
	if errno != unix.EIO && errno != unix.EINVAL {
		l.dropped(errno, s.count)
		return
	}
	// The device or an IPsec policy cannot segment, unless the same error stood
	// for a segment over the MTU or a bad route: then these fail too.
	if l.sendEach(run) {
		s.gso = false
		l.counters[counter.TxGSOFailures]++
	}
}

// sendEach sends a run as separate datagrams, and reports whether all left.
func (l *Link) sendEach(run []byte) bool {
	s := &l.tx
	for i := range s.count {
		s.describe(i, run[i*s.stride:min((i+1)*s.stride, len(run))], 1)
	}
	for rest := s.messages[:s.count]; len(rest) > 0; {
		n, errno := sendmmsg(s.fd, rest)
		if errno != 0 {
			l.dropped(errno, len(rest))
			return false
		}
		rest = rest[n:]
	}
	return true
}

func (l *Link) dropped(errno syscall.Errno, packets int) {
	switch errno {
	case 0:
	case unix.EMSGSIZE:
		l.counters[counter.TxTooBig] += uint64(packets)
	case unix.ENETUNREACH, unix.EHOSTUNREACH, unix.ENETDOWN, unix.EACCES, unix.EINVAL:
		// The last two are what prohibit and blackhole routes give.
		l.counters[counter.TxNoRoute] += uint64(packets)
	default:
		l.counters[counter.TxLinkDrops] += uint64(packets)
	}
}

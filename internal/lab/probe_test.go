package lab_test

import (
	"encoding/binary"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/lab"
)

const probePort = 4793

// listen opens a UDP socket in a host, with room for all that a test sends.
func listen(t *testing.T, h *lab.Host, addr netip.Addr, port uint16) *net.UDPConn {
	t.Helper()
	var conn *net.UDPConn
	require.NoError(t, h.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	setOption(t, conn, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20)
	setOption(t, conn, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 64<<20)
	return conn
}

func setOption(t *testing.T, conn *net.UDPConn, level, option, value int) {
	t.Helper()
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, value) }))
	require.NoError(t, err)
}

// A probe sends numbered datagrams from the first host to the last.
type probe struct {
	t        *testing.T
	lab      *lab.Lab
	from, to *net.UDPConn
	target   netip.AddrPort
}

func addr4(h *lab.Host) netip.Addr { return h.Addr }
func addr6(h *lab.Host) netip.Addr { return h.Addr6 }

var families = map[string]func(*lab.Host) netip.Addr{"IPv4": addr4, "IPv6": addr6}

// newProbe returns once a datagram has crossed, so neighbours are resolved.
func newProbe(t *testing.T, l *lab.Lab, addr func(*lab.Host) netip.Addr) *probe {
	t.Helper()
	a, b := l.Hosts[0], l.Hosts[len(l.Hosts)-1]
	p := &probe{t, l, listen(t, a, addr(a), 0), listen(t, b, addr(b), probePort), netip.AddrPortFrom(addr(b), probePort)}
	p.send(1, 8)
	p.receive(1)
	return p
}

// send sends count datagrams that hold their number and then zeros.
func (p *probe) send(count, size int) {
	p.t.Helper()
	b := make([]byte, size)
	for i := range count {
		binary.BigEndian.PutUint32(b, uint32(i))
		_, err := p.from.WriteToUDPAddrPort(b, p.target)
		require.NoError(p.t, err)
	}
}

func (p *probe) receive(count int) [][]byte {
	p.t.Helper()
	require.NoError(p.t, p.to.SetReadDeadline(time.Now().Add(20*time.Second)))
	got := make([][]byte, count)
	for i := range got {
		b := make([]byte, 9000)
		n, err := p.to.Read(b)
		require.NoError(p.t, err, "datagram %d of %d", i, count)
		got[i] = b[:n]
	}
	return got
}

// statsWhen waits for the routers' counters to meet a condition.
func (p *probe) statsWhen(done func(lab.Stats) bool) lab.Stats {
	p.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		s, err := p.lab.Stats()
		require.NoError(p.t, err)
		if done(s) {
			return s
		}
		require.True(p.t, time.Now().Before(deadline), "the counters stopped at %+v", s)
	}
}

func (p *probe) stats() lab.Stats {
	p.t.Helper()
	return p.statsWhen(func(lab.Stats) bool { return true })
}

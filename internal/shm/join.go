package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/packet"
)

const (
	socketType = unix.SOCK_SEQPACKET | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	// maxPipes is several times as many FEPs as an address has room for.
	maxPipes = 2048
)

// socketName has a version, so that releases whose rings differ use the network.
// Abstract names belong to a network namespace, as IP addresses do.
func socketName(fep packet.FEP) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: "@uet/1/" + fep.String()}
}

// Open lets the other FEPs on local's address join it.
func Open(local packet.FEP, counters *counter.Set) (_ *Link, err error) {
	l := &Link{local: local, counters: counters, bySocket: map[int]*pipe{}, outgoing: map[uint16]*pipe{}}
	l.in.From = local
	if l.poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("epoll: %w", err)
	}
	if l.listener, err = unix.Socket(unix.AF_UNIX, socketType, 0); err != nil {
		return nil, errors.Join(fmt.Errorf("socket: %w", err), unix.Close(l.poller))
	}
	if err = errors.Join(unix.Bind(l.listener, socketName(local)), unix.Listen(l.listener, maxPipes), l.watch(l.listener)); err != nil {
		return nil, errors.Join(fmt.Errorf("listening at %s: %w", socketName(local).Name, err), l.Close())
	}
	return l, nil
}

func (l *Link) watch(fd int) error {
	return unix.EpollCtl(l.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

func checkUser(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err == nil && int(peer.Uid) != os.Geteuid() {
		return unix.EPERM
	}
	return err
}

// dial gives a peer a new ring, which can be written at once.
func (l *Link) dial(p *pipe) (err error) {
	if p.socket, err = unix.Socket(unix.AF_UNIX, socketType, 0); err != nil {
		return err
	}
	if err = unix.Connect(p.socket, socketName(packet.FEP{IP: l.local.IP, Port: p.port})); err == nil {
		err = checkUser(p.socket)
	}
	if err == nil {
		err = l.offerRing(p)
	}
	if err != nil {
		return errors.Join(err, unix.Close(p.socket))
	}
	l.bySocket[p.socket] = p
	return nil
}

func (l *Link) offerRing(p *pipe) error {
	file, err := newRingFile()
	if err != nil {
		return err
	}
	defer unix.Close(file)
	if p.ring, err = mapRing(file); err != nil {
		return err
	}
	port := binary.BigEndian.AppendUint16(nil, l.local.Port)
	if err = errors.Join(l.watch(p.socket), unix.Sendmsg(p.socket, port, unix.UnixRights(file), nil, unix.MSG_NOSIGNAL)); err != nil {
		return errors.Join(err, unix.Munmap(p.memory))
	}
	return nil
}

var bell = []byte{0}

func ringBell(socket int) {
	_ = unix.Send(socket, bell, unix.MSG_NOSIGNAL) // it fails only if it is ringing already, or nobody is there
}

// tend takes in new rings, silences bells and notices departures.
func (l *Link) tend() {
	var events [16]unix.EpollEvent
	for {
		n, _ := unix.EpollWait(l.poller, events[:], 0)
		if n <= 0 {
			return
		}
		l.armed = false
		for _, event := range events[:n] {
			if p := l.bySocket[int(event.Fd)]; p != nil {
				l.hear(p)
			} else if !l.accept() {
				return
			}
		}
	}
}

// accept reports false if it has had to stop listening.
func (l *Link) accept() bool {
	socket, _, err := unix.Accept4(l.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	switch {
	case errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE):
		// Out of descriptors: turn everyone away, and they will use the network.
		_ = unix.Shutdown(l.listener, unix.SHUT_RDWR)
		_ = unix.EpollCtl(l.poller, unix.EPOLL_CTL_DEL, l.listener, nil)
		_ = unix.Dup3(l.poller, l.listener, unix.O_CLOEXEC) // closes it, keeping the number for Close
		return false
	case err != nil:
		return false
	case len(l.bySocket) >= maxPipes || checkUser(socket) != nil || l.watch(socket) != nil:
		_ = unix.Close(socket)
	default:
		l.bySocket[socket] = &pipe{socket: socket}
	}
	return true
}

// hear reads a socket that has something to say.
func (l *Link) hear(p *pipe) {
	var n int
	var err error
	if p.memory == nil {
		n, err = l.takeRing(p)
	} else {
		var ignored [1]byte
		n, err = unix.Read(p.socket, ignored[:])
	}
	if n > 0 && err == nil || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return
	}
	// A forked child may share the socket, so closing it would not be enough.
	_ = unix.EpollCtl(l.poller, unix.EPOLL_CTL_DEL, p.socket, nil)
	_ = unix.Close(p.socket)
	delete(l.bySocket, p.socket)
	if p.socket, p.departed = -1, true; p.writes {
		_ = unix.Munmap(p.memory)
	}
}

func (l *Link) takeRing(p *pipe) (int, error) {
	port, control := make([]byte, 2), make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := unix.Recvmsg(p.socket, port, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLen])
	if err != nil || len(messages) != 1 {
		return 0, err
	}
	files, err := unix.ParseUnixRights(&messages[0])
	for _, file := range files {
		defer unix.Close(file)
	}
	if err != nil || len(files) != 1 || n != len(port) {
		return 0, err
	}
	if p.ring, err = mapRing(files[0]); err != nil {
		return 0, err
	}
	p.port, l.incoming = binary.BigEndian.Uint16(port), append(l.incoming, p)
	return n, nil
}

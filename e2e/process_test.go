package e2e

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

const (
	echoVariable = "UET_TEST_ECHO"
	echoLimit    = 32 << 20
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(echoVariable); settings != "" {
		log.Fatal(echo(settings))
	}
	// The parallel tests mostly wait, so their number need not follow the cores.
	if err := flag.Set("test.parallel", "16"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// echo is a process that prints its address and returns each message to another.
func echo(settings string) error {
	var cfg uet.Config
	var to string
	if _, err := fmt.Sscan(settings, &cfg.Link, &cfg.JobID, &to); err != nil {
		return err
	}
	fep, err := uet.Open(cfg)
	if err != nil {
		return err
	}
	ep, err := fep.NewEndpoint(uet.EndpointConfig{})
	if err != nil {
		return err
	}
	address, err := uet.ParseAddress(to)
	if err != nil {
		return err
	}
	peer, err := fep.AddPeer(address)
	if err != nil {
		return err
	}
	fmt.Println(ep.Address())
	for ctx, room := context.Background(), make([]byte, echoLimit); ; {
		c, err := ep.Receive(ctx, uet.AnyPeer, room)
		if err == nil {
			err = ep.Send(ctx, peer, room[:c.Length])
		}
		if err != nil {
			log.Print(err)
		}
	}
}

// An echoProcess is listening at its address.
type echoProcess struct {
	*exec.Cmd
	address uet.Address
}

// startEcho starts a process, limited to 1024 descriptors, that echoes to a node.
func startEcho(t *testing.T, h *lab.Host, cfg uet.Config, to *node) echoProcess {
	t.Helper()
	cmd := h.Command(t.Context(), "prlimit", "--nofile=1024", os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d %d %v", echoVariable, cfg.Link, cfg.JobID, to.Address()))
	cmd.Stderr = t.Output()
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // killed, by the test or by its context
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	address, err := uet.ParseAddress(line)
	require.NoError(t, err)
	return echoProcess{cmd, address}
}

func kill(t *testing.T, cmd echoProcess) {
	t.Helper()
	require.NoError(t, cmd.Process.Kill())
	require.ErrorContains(t, cmd.Wait(), "killed")
}

// echoing returns a node on the first host of a new lab, for an echo on the second.
func echoing(t *testing.T, fabric lab.Config, cfg uet.Config) (*lab.Host, *node) {
	t.Helper()
	l := labtest.New(t, fabric)
	n := open(t, l.Hosts[0], cfg)
	n.addHost(l.Hosts[1])
	return l.Hosts[1], n
}

// startRoundTrip posts a message and a receive, and returns what checks the echo.
func (n *node) startRoundTrip(message []byte) (check func()) {
	room := make([]byte, len(message))
	n.post(uet.Op{Kind: uet.Receive, Buffer: room}, uet.Op{Kind: uet.Send, Buffer: message})
	return func() {
		n.t.Helper()
		n.finish(2)
		requireSame(n.t, message, room)
	}
}

// slow takes over two seconds to carry echoLimit bytes.
var slow = lab.Config{Paths: 1, PathRate: 100 * lab.Mbit}

func TestClientStartsBeforeServer(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		far, n := echoing(t, lab.Config{}, uet.Config{Link: link})
		check := n.startRoundTrip(noise(0, 100_000))
		eventually(t, "the first packets have gone unanswered", func() bool { return n.count("tx_retransmissions") > 0 })
		startEcho(t, far, uet.Config{Link: link}, n)
		check()
	})
}

func TestStoppedPeerIsWaitedFor(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		far, n := echoing(t, slow, uet.Config{Link: link})
		peer := startEcho(t, far, uet.Config{Link: link}, n)
		check := n.startRoundTrip(noise(0, 4<<20))
		eventually(t, "the transfer is under way", func() bool { return n.count("rx_total_packets") > 3 })
		require.NoError(t, peer.Process.Signal(syscall.SIGSTOP))
		time.Sleep(5 * time.Second)
		require.NoError(t, peer.Process.Signal(syscall.SIGCONT))
		check()
	})
}

func TestReceiverKilledAndRestarted(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		far, n := echoing(t, slow, uet.Config{Link: link})
		peer := startEcho(t, far, uet.Config{Link: link}, n)
		n.post(uet.Op{Kind: uet.Send, Buffer: bytes.Repeat([]byte{0xff}, echoLimit)})
		eventually(t, "the transfer is under way", func() bool { return n.count("tx_payload_bytes") > 2<<20 })
		kill(t, peer)
		startEcho(t, far, uet.Config{Link: link}, n)
		assert.ErrorIs(t, n.await(1)[0].Err(), uet.ErrPeerReset)
		// Had the old message matched the new life's receive, this would hang or differ.
		n.startRoundTrip(noise(0, 3<<20))()
	})
}

func TestSenderKilledAndRestarted(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		far, n := echoing(t, slow, uet.Config{Link: link, PeerTimeout: 5 * time.Second})
		peer := startEcho(t, far, uet.Config{Link: link}, n)
		const size = 16 << 20
		n.post(uet.Op{Kind: uet.Receive, Buffer: make([]byte, size)})
		require.NoError(t, n.Send(n.ctx, n.peer, noise(0, size)))
		eventually(t, "the echo is under way", func() bool { return n.count("rx_payload_bytes") > 1<<20 })
		kill(t, peer)
		startEcho(t, far, uet.Config{Link: link}, n)
		assert.Contains(t, []uet.Status{uet.ErrPeerReset, uet.ErrPeerLost}, n.await(1)[0].Status)
		n.startRoundTrip(noise(1, 1<<20))()
	})
}

func TestKilledPeerFailsWhatWaitsOnIt(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		far, n := echoing(t, lab.Config{}, impatient(link))
		peer := startEcho(t, far, uet.Config{Link: link}, n)
		// The echo never posts a tagged receive, so this is deferred.
		n.post(uet.Op{Kind: uet.Send, Flags: uet.Tagged, Buffer: make([]byte, 8<<20)})
		eventually(t, "the send is deferred", func() bool { return n.count("tx_deferred_messages") > 0 })
		time.Sleep(impatient(link).PeerTimeout * 3 / 2)
		require.Zero(t, n.Poll(make([]uet.Completion, 1)), "a live peer may keep it waiting")
		kill(t, peer)
		assert.ErrorIs(t, n.await(1)[0].Err(), uet.ErrPeerLost)
	})
}

func TestTwoJobsOf65ProcessesOnOneAddress(t *testing.T) {
	l := labtest.New(t, lab.Config{})
	jobs := map[*node][]echoProcess{}
	for job := range uint32(2) {
		cfg := uet.Config{JobID: 1 + job}
		n := open(t, l.Hosts[0], cfg)
		for range 65 {
			jobs[n] = append(jobs[n], startEcho(t, l.Hosts[1], cfg, n))
		}
	}
	for n, ranks := range jobs {
		kill(t, ranks[0]) // in one job, the owner of the UET port
		for i, rank := range ranks[1:] {
			n.add(rank.address)
			n.startRoundTrip(noise(i, 20_000))()
		}
	}
}

func cpuTime(t *testing.T, pid int) time.Duration {
	t.Helper()
	const schedulerClock = 2 // as clock_getcpuclockid(3) encodes it
	var ts unix.Timespec
	require.NoError(t, unix.ClockGettime(int32(^pid<<3|schedulerClock), &ts))
	return time.Duration(ts.Nano())
}

func residentBytes(t *testing.T, pid int) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return kib << 10
}

func TestIdleEndpointSleepsAndWakes(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		far, n := echoing(t, lab.Config{}, uet.Config{Link: link})
		pid := startEcho(t, far, uet.Config{Link: link}, n).Process.Pid
		n.startRoundTrip(noise(0, 100))()
		const idle = 5 * time.Second
		before := cpuTime(t, pid)
		time.Sleep(idle)
		used, resident := cpuTime(t, pid)-before, residentBytes(t, pid)
		t.Logf("%v of CPU in %v, %d KiB resident", used, idle, resident>>10)
		assert.Less(t, used, idle/100)
		if link == uet.LinkUDP {
			assert.Less(t, resident, 32<<20)
		}
		n.startRoundTrip(noise(1, 100))()
	})
}

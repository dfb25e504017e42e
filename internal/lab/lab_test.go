package lab_test

import (
	"bufio"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

func TestHostsReachEachOther(t *testing.T) {
	for name, cfg := range map[string]lab.Config{
		"back to back": {Rails: 2},
		"routed":       {Hosts: 5, Paths: 3, Rails: 2, NoOffloads: true},
	} {
		t.Run(name, func(t *testing.T) {
			l := labtest.New(t, cfg)
			require.NoError(t, l.SetTCP("reno"))
			for _, addr := range []func(*lab.Host) netip.Addr{addr4, addr6, func(h *lab.Host) netip.Addr { return h.Rails[1] }} {
				p := newProbe(t, l, addr)
				p.send(1, 8900)
				assert.Len(t, p.receive(1)[0], 8900)
			}
		})
	}
}

func TestCommandSeesTheHostsInterface(t *testing.T) {
	l := labtest.New(t, lab.Config{Paths: 1, Queues: 4, HostMTU: map[int]int{1: 1500}})
	for i, mtu := range []string{"9000", "1500"} {
		out, err := l.Hosts[i].Command(t.Context(), "sh", "-c", "cd /sys/class/net/eth0; cat mtu; echo queues/rx-*").Output()
		require.NoError(t, err)
		assert.Equal(t, mtu+"\nqueues/rx-0 queues/rx-1 queues/rx-2 queues/rx-3\n", string(out))
	}
}

func TestSourcePortChoosesThePath(t *testing.T) {
	for name, addr := range families {
		t.Run(name, func(t *testing.T) {
			l := labtest.New(t, lab.Config{Paths: 4})
			p := newProbe(t, l, addr)
			pathsWith := func(packets uint64) (n int) {
				for _, path := range p.stats().Rightward {
					if path.Packets >= packets {
						n++
					}
				}
				return n
			}
			p.send(100, 64)
			p.receive(100)
			assert.Equal(t, 1, pathsWith(20), "one five-tuple keeps to one path")
			for range 100 {
				p.from = listen(t, l.Hosts[0], addr(l.Hosts[0]), 0)
				p.send(20, 64)
			}
			p.receive(2000)
			assert.Equal(t, 4, pathsWith(20))
		})
	}
}

func TestFullQueueOverflows(t *testing.T) {
	l := labtest.New(t, lab.Config{Paths: 1, HostRate: lab.Mbit, Buffer: 20000})
	p := newProbe(t, l, addr4)
	p.send(500, 8000)
	s := p.statsWhen(func(s lab.Stats) bool { return s.ToHost[1].Overflows > 0 })
	assert.Less(t, s.ToHost[1].Packets, uint64(500))
}

func TestBadConfigIsNamed(t *testing.T) {
	for want, cfg := range map[string]lab.Config{
		"hosts must be from 2 to 250, not 251":  {Hosts: 251, Paths: 1},
		"MTU must be from 1280 to 9216, not 68": {MTU: 68},
		"loss must be from 0 to 1, not 5":       {Paths: 1, Faults: lab.Faults{Loss: 5}},
		"black-holed path must be from 0 to 3":  {Paths: 4, Faults: lab.Faults{BlackHoles: []int{4}}},
		"need at least one path":                {Faults: lab.Faults{Loss: 0.1}},
	} {
		_, err := lab.New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func exists(n lab.Namespace) bool {
	_, err := os.Stat(filepath.Join("/run/netns", string(n)))
	return err == nil
}

func TestCloseKillsWhatRunsInside(t *testing.T) {
	l := labtest.New(t, lab.Config{})
	cmd := l.Hosts[0].Command(t.Context(), "sh", "-c", "echo inside; exec sleep 600")
	firstLine(t, cmd)
	require.NoError(t, l.Close())
	require.ErrorContains(t, cmd.Wait(), "killed")
	assert.False(t, exists(l.Hosts[0].Namespace))
}

// firstLine starts cmd and waits for it to print a line.
func firstLine(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}

func TestLabDiesWithItsOwner(t *testing.T) {
	l := labtest.New(t, lab.Config{})
	if os.Getenv("UET_TEST_LAB_OWNER") != "" {
		fmt.Println(l.Hosts[1].Namespace)
		time.Sleep(time.Minute)
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		owner := exec.Command(os.Args[0], "-test.run=^TestLabDiesWithItsOwner$")
		owner.Env = append(os.Environ(), "UET_TEST_LAB_OWNER=1")
		owner.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		n := lab.Namespace(firstLine(t, owner))
		require.True(t, exists(n))
		require.NoError(t, syscall.Kill(-owner.Process.Pid, signal)) // the whole group, as a terminal does
		require.Error(t, owner.Wait())
		require.Eventually(t, func() bool { return !exists(n) }, 20*time.Second, 10*time.Millisecond)
	}
}

func TestOrphansAreRemoved(t *testing.T) {
	alive := labtest.New(t, lab.Config{})
	const orphan = "uet-4194305-0badcafe-h0" // above the largest process ID
	require.NoError(t, exec.Command("ip", "netns", "add", orphan).Run())
	labtest.New(t, lab.Config{})
	assert.False(t, exists(orphan))
	assert.True(t, exists(alive.Hosts[0].Namespace))
}

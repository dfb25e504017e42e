package lab_test

import (
	"bytes"
	"math/bits"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

// faulty runs a test over both IP versions, on a fabric with the given faults.
func faulty(t *testing.T, f lab.Faults, test func(*testing.T, *probe)) {
	t.Helper()
	for name, addr := range families {
		t.Run(name, func(t *testing.T) {
			p := newProbe(t, labtest.New(t, lab.Config{Paths: 2}), addr)
			require.NoError(t, p.lab.SetFaults(f))
			test(t, p)
		})
	}
}

func TestLossIsPerWirePacket(t *testing.T) {
	faulty(t, lab.Faults{Loss: 0.25}, func(t *testing.T, p *probe) {
		const batches, segments = 40, 50
		setOption(t, p.from, unix.SOL_UDP, unix.UDP_SEGMENT, 1000)
		p.send(batches, segments*1000)
		s := p.statsWhen(func(s lab.Stats) bool { return s.ToHost[1].Packets+s.Lost >= batches*segments })
		assert.InDelta(t, batches*segments/4, s.Lost, 150)
		p.receive(batches * segments / 2)
	})
}

func TestDuplication(t *testing.T) {
	faulty(t, lab.Faults{Duplicate: 1}, func(t *testing.T, p *probe) {
		p.send(100, 64)
		got := p.receive(200)
		slices.SortFunc(got, bytes.Compare)
		assert.Len(t, slices.CompactFunc(got, bytes.Equal), 100)
		assert.GreaterOrEqual(t, p.stats().Duplicated, uint64(100))
	})
}

func TestReordering(t *testing.T) {
	faulty(t, lab.Faults{Reorder: 0.3}, func(t *testing.T, p *probe) {
		p.send(1000, 64)
		assert.False(t, slices.IsSortedFunc(p.receive(1000), bytes.Compare))
		assert.InDelta(t, 300, p.stats().Reordered, 100)
	})
}

func TestCorruptionFlipsOneBit(t *testing.T) {
	faulty(t, lab.Faults{Corrupt: 1}, func(t *testing.T, p *probe) {
		p.send(100, 1000)
		for _, datagram := range p.receive(100) {
			flipped := 0
			for _, b := range datagram[4:] {
				flipped += bits.OnesCount8(b)
			}
			assert.Equal(t, 1, flipped)
		}
		assert.EqualValues(t, 100, p.stats().Corrupted)
	})
}

func TestSilentDrops(t *testing.T) {
	for name, f := range map[string]lab.Faults{
		"black hole":   {BlackHoles: []int{0, 1}},
		"blocked port": {BlockedPorts: []lab.PortRange{{First: probePort, Last: probePort}}},
		"small hop":    {MaxPacket: 1500},
	} {
		t.Run(name, func(t *testing.T) {
			faulty(t, f, func(t *testing.T, p *probe) {
				p.send(10, 1480)
				p.statsWhen(func(s lab.Stats) bool { return s.Blocked >= 10 })
				require.NoError(t, p.lab.SetFaults(lab.Faults{}))
				p.send(1, 2000)
				assert.Len(t, p.receive(1)[0], 2000, "only what was sent after healing arrives")
			})
		})
	}
}

package sim

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uet-go/uet/internal/sim/scenario"
)

func onFatTree(k int, w scenario.Workload) scenario.Scenario {
	s := scenario.Default()
	w.Bytes = cmp.Or(w.Bytes, s.Workload.Bytes)
	s.Topology.FatTree, s.Workload = k, w
	return s
}

func fromFile(t *testing.T, content string) scenario.Scenario {
	t.Helper()
	path := filepath.Join(t.TempDir(), "traffic")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return onFatTree(4, scenario.Workload{File: path})
}

func simulate(t require.TestingT, s scenario.Scenario, variant string) *Result {
	varied, err := scenario.Vary([]scenario.Scenario{s}, []string{variant})
	require.NoError(t, err)
	r, err := Run(context.Background(), varied[0], Options{})
	require.NoError(t, err)
	return r
}

func complete(t require.TestingT, s scenario.Scenario, variant string) *Result {
	r := simulate(t, s, variant)
	require.Equal(t, r.Flows, r.Completed, variant)
	return r
}

func TestLoneFlowTakesTheIdealTime(t *testing.T) {
	s := fromFile(t, "0,13,2000000,5")
	for _, variant := range []string{"nscc", "both", "roce"} {
		r := complete(t, s, variant)
		assert.InDelta(t, 5+176.2, r.IdealMicros, 0.001)
		assert.InEpsilon(t, 176.2, r.FCT.Max, 0.01, variant)
	}
}

func TestSprayingBeatsOnePathPerFlow(t *testing.T) {
	s := onFatTree(4, scenario.Workload{Kind: scenario.Permutation, Bytes: 8e6})
	sprayed := complete(t, s, "nscc")
	assert.Greater(t, sprayed.IdealMicros/sprayed.FinishMicros, 0.9)
	assert.Less(t, sprayed.FCT.Max, 1.1*sprayed.FCT.P50)
	for _, variant := range []string{"single-path", "roce"} {
		assert.Greater(t, complete(t, s, variant).FinishMicros, 1.5*sprayed.FinishMicros, variant)
	}
}

func TestIncastKeepsTheLastHopBusy(t *testing.T) {
	s := onFatTree(4, scenario.Workload{Kind: scenario.Incast, Bytes: 1e6})
	for _, variant := range []string{"nscc", "rccc", "both", "drop", "roce"} {
		r := complete(t, s, variant)
		assert.Less(t, r.FinishMicros, 1.1*r.IdealMicros, variant)
		if variant != "drop" {
			assert.Zero(t, r.Drops, variant)
			assert.Equal(t, r.Trims, r.Retransmissions, variant)
		}
	}
}

// Each flow's turn at the link comes too seldom for ACKs to be coalesced.
func TestManyFlowsOfOneHostDoNotTimeOut(t *testing.T) {
	var flows strings.Builder
	for dst := 1; dst < 128; dst++ {
		fmt.Fprintf(&flows, "0,%d,50000\n", dst)
	}
	s := fromFile(t, flows.String())
	s.Topology.FatTree = 8
	assert.Zero(t, complete(t, s, "nscc").Retransmissions)
}

func TestTrafficLeavesADeadLink(t *testing.T) {
	s := fromFile(t, "0,13,20000000")
	s.Faults = []scenario.Fault{{Link: "spine0-core0", Down: true, AtMicros: 100}}
	for _, variant := range []string{"nscc", "both", "drop"} {
		r := complete(t, s, variant)
		assert.Less(t, r.FinishMicros, 1.5*r.IdealMicros, variant)
	}
}

func TestRingStepsWaitForTheirData(t *testing.T) {
	s := onFatTree(4, scenario.Workload{Kind: scenario.AllReduce, Bytes: 400000, Hosts: 4})
	for _, variant := range []string{"nscc", "roce"} {
		r := complete(t, s, variant)
		require.Equal(t, 24, r.Flows)
		for step := 1; step < 6; step++ {
			before, f := r.PerFlow[step-1], r.PerFlow[step]
			assert.Greater(t, int(f.Start-before.Start), 8000, "100 kB take 8 µs")
			assert.Less(t, f.Start, before.End, "the receiver does not wait for the last ACK")
		}
	}
}

func TestTriggers(t *testing.T) {
	r := simulate(t, fromFile(t, `Nodes 16
0->1 start 0 size 1000 send_done_trigger 1
2->3 start 0 size 100000 send_done_trigger 1
4->5 trigger 1 size 1000 send_done_trigger 2
6->7 trigger 2 size 1000
8->9 trigger 2 size 1000
trigger id 1 barrier count 2
trigger id 2 multishot`), "nscc")
	assert.Equal(t, r.PerFlow[1].End, r.PerFlow[2].Start)
	assert.Equal(t, r.PerFlow[2].End, r.PerFlow[3].Start)
	assert.Equal(t, NotStarted, r.PerFlow[4].Status)
	assert.Equal(t, 4, r.Completed)
}

func TestFlowThatCannotFinishStaysInTheStatistics(t *testing.T) {
	s := fromFile(t, "0,13,100000\n1,12,100000")
	s.Faults = []scenario.Fault{{Link: "leaf6-host13", Down: true}}
	for _, variant := range []string{"nscc", "rccc", "roce"} {
		r := simulate(t, s, variant)
		assert.Equal(t, [2]int{2, 1}, [2]int{r.Flows, r.Completed}, variant)
		assert.NotEqual(t, Completed, r.PerFlow[0].Status)
		assert.Greater(t, r.FCT.Max, 10000.0)
		assert.Greater(t, r.FCT.Mean, r.FCT.Max/2)
	}
	s.EndMicros = 300
	assert.InDelta(t, 300, simulate(t, s, "nscc").FCT.Max, 0)
}

func TestSeedDecidesEverything(t *testing.T) {
	observe := func(seed uint64, protocol string, series bool) (*Result, []byte) {
		s := onFatTree(4, scenario.Workload{Kind: scenario.AllToAll, Bytes: 50000})
		s.Seed, s.Transport.Protocol, s.Transport.CC, s.Switch.LossProbability = seed, protocol, "both", 0.01
		var capture bytes.Buffer
		r, err := Run(t.Context(), s, Options{Capture: &capture, CaptureLink: "leaf0-spine0", Series: series})
		require.NoError(t, err)
		r.Series = nil
		return r, capture.Bytes()
	}
	for _, protocol := range scenario.Protocols {
		first, firstCapture := observe(1, protocol, false)
		again, againCapture := observe(1, protocol, true)
		other, _ := observe(2, protocol, false)
		assert.Equal(t, first, again)
		assert.True(t, bytes.Equal(firstCapture, againCapture))
		assert.NotEqual(t, first.FCT, other.FCT)
	}
}

func TestEveryFlowCompletesAndNoneBeatsTheIdeal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		between := func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
		s := scenario.Default()
		s.Seed = uint64(between(0, 1000))
		s.Topology = scenario.Topology{
			Pods: between(1, 2), Leaves: between(1, 2), HostsPerLeaf: between(2, 3), Spines: between(1, 3),
			LinkGbps: float64(25 * between(1, 16)), UplinkGbps: float64(25 * between(0, 16)), DelayMicros: float64(between(0, 8)) / 4,
		}
		s.Topology.Cores = (s.Topology.Pods - 1) * s.Topology.Spines
		s.Switch.LossProbability, s.Switch.TrimProbability = float64(between(0, 2))/100, float64(between(0, 1))/20
		s.Workload = scenario.Workload{Kind: pick(scenario.Workloads...), Bytes: int64(between(1, 100000))}
		variant := pick(scenario.Algorithms...) + "+" + pick(scenario.Selectors...) + "+" + pick("trim", "drop")
		r := complete(t, s, pick(variant, "roce"))
		// A short last packet may overtake a full one, gaining under a packet time.
		assert.Greater(t, r.FinishMicros, r.IdealMicros-float64(s.PacketBytes())*8/25e3)
	})
}

func TestCancelStopsARun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Run(ctx, onFatTree(4, scenario.Workload{Kind: scenario.Permutation, Bytes: 1e9}), Options{})
	assert.ErrorIs(t, err, context.Canceled)
}

package sim

import (
	"math"
	"slices"
	"time"

	"github.com/uet-go/uet/internal/sim/fabric"
	"github.com/uet-go/uet/internal/sim/scenario"
)

// A cut is the links into, or out of, one host, leaf or pod.
type cut struct {
	gbps     float64
	kilobits float64
	overhead float64 // the least start time plus latency of the flows that cross it
}

// ideal returns a lower bound on when the last flow can finish: the time that
// the busiest cut needs for its bytes, plus a round trip.
func (r *run) ideal() time.Duration {
	t := &r.Topology
	hostsIn := [...]int{1, t.HostsPerLeaf, t.Leaves * t.HostsPerLeaf}
	out, in := r.cuts()
	var bound float64
	for i := range r.flows {
		f := &r.flows[i]
		kilobits := float64(f.Bytes+r.Packets(f.Bytes)*int64(r.Transport.HeaderBytes)) * 8 / 1000
		// The round trip is that of a full packet, and counts its time on one link.
		roundTrip, _ := r.RoundTrips(f.Src, f.Dst)
		first := min(kilobits, float64(r.PacketBytes())*8/1000)
		if f.Bytes < int64(r.Transport.PayloadBytes) {
			small := *r.Scenario
			small.Transport.PayloadBytes = int(f.Bytes)
			roundTrip, _ = small.RoundTrips(f.Src, f.Dst)
		}
		overhead := micros(f.Start) + roundTrip - first/min(t.LinkGbps, t.UplinkGbps)
		bound = max(bound, overhead+kilobits/t.LinkGbps)
		for level, size := range hostsIn {
			if f.Src/size == f.Dst/size {
				break
			}
			for _, c := range []*cut{&out[level][f.Src/size], &in[level][f.Dst/size]} {
				c.kilobits, c.overhead = c.kilobits+kilobits, min(c.overhead, overhead)
			}
		}
	}
	for _, c := range slices.Concat(slices.Concat(out[:]...), slices.Concat(in[:]...)) {
		if c.kilobits > 0 && c.gbps > 0 {
			bound = max(bound, c.overhead+c.kilobits/c.gbps)
		}
	}
	return time.Duration(scenario.Micros(bound))
}

// cuts returns the capacity around each host, leaf and pod. Only a fault that
// lasts the whole run lowers it.
func (r *run) cuts() (out, in [3][]cut) {
	t := &r.Topology
	for level, count := range [...]int{t.Hosts(), t.Pods * t.Leaves, t.Pods} {
		out[level] = slices.Repeat([]cut{{overhead: math.Inf(1)}}, count)
		in[level] = slices.Clone(out[level])
	}
	ports := r.network.Ports()
	for i := range ports {
		lower, cuts := ports[i].From(), &out
		if to := ports[i].To(); to.Tier < lower.Tier {
			lower, cuts = to, &in
		}
		if lower.Tier == fabric.SpineTier {
			lower.Number /= int32(t.Spines)
		}
		cuts[lower.Tier][lower.Number].gbps += ports[i].BestGbps()
	}
	return out, in
}

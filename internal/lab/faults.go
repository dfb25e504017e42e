package lab

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"strings"
)

// Faults says what goes wrong on the paths, in both directions. Shares are of
// wire packets.
type Faults struct {
	Loss      Share
	Duplicate Share
	// Reorder sends packets through a slow queue, where later ones pass them.
	Reorder Share
	// Corrupt flips a bit beyond the UDP or entropy header. It spares TCP and
	// ICMP, because veth marks every checksum as good.
	Corrupt Share
	// Trim cuts trimmable packets short, as if a queue were full.
	Trim Share
	// BlackHoles lists paths that stay up and deliver nothing.
	BlackHoles []int
	// BlockedPorts lists UDP destination ports that are dropped silently.
	BlockedPorts []PortRange
	// MaxPacket, unless 0, silently drops IP packets longer than it.
	MaxPacket int
}

// A PortRange is the UDP ports from First to Last inclusive.
type PortRange struct{ First, Last uint16 }

func (f Faults) any() bool { return !reflect.ValueOf(f).IsZero() }

func (f Faults) validate(paths int) error {
	errs := []error{
		within("loss", f.Loss, 0, 1),
		within("duplication", f.Duplicate, 0, 1),
		within("reordering", f.Reorder, 0, 1),
		within("corruption", f.Corrupt, 0, 1),
		within("trimming", f.Trim, 0, 1),
		within("the largest packet", f.MaxPacket, 0, maxMTU),
	}
	for _, path := range f.BlackHoles {
		errs = append(errs, within("a black-holed path", path, 0, paths-1))
	}
	for _, ports := range f.BlockedPorts {
		errs = append(errs, within("the last blocked port", ports.Last, ports.First, math.MaxUint16))
	}
	return cmp.Or(errs...)
}

// A detour is a veth pair with both ends in one router. A frame sent into it
// is routed as usual when it comes out, and meets no further fault.
const (
	copyDetour = "copy"
	slowDetour = "slow"
)

var detours = []string{copyDetour, slowDetour}

// SetFaults replaces the faults in force. Counters carry on.
func (l *Lab) SetFaults(f Faults) error {
	if len(l.Routers) == 0 {
		return errNoRouters
	}
	if err := f.validate(l.cfg.Paths); err != nil {
		return err
	}
	for _, r := range l.Routers {
		if _, err := r.output(f.ruleset(l.cfg.Paths), "nft", "-f", "-"); err != nil {
			return err
		}
	}
	return l.setRandomTrimming(f.Trim)
}

// ruleset acts where packets leave a path, since they were segmented on their
// way in. Earlier, one drop would lose a whole 64 KB batch.
func (f Faults) ruleset(paths int) string {
	s := script{"add table netdev lab"}
	for name := range new(Stats).faultCounters() {
		s.addf("add counter netdev lab %s", name)
	}
	for path := range paths {
		dev := pathName(path)
		s.addf("add chain netdev lab %s { type filter hook ingress device %[1]q priority 0; }", dev)
		s.addf("flush chain netdev lab %s", dev)
		for _, rule := range f.rules() {
			s.addf("add rule netdev lab %s %s", dev, rule)
		}
	}
	for _, path := range f.BlackHoles {
		s.addf("insert rule netdev lab %s counter name blocked drop", pathName(path))
	}
	return s.String()
}

// corruptible are offsets from the UDP header: in the PDS header, in the SES
// header and in the payload.
var corruptible = []int{13, 40, 700}

func (f Faults) rules() script {
	var s script
	for _, ports := range f.BlockedPorts {
		s.addf("udp dport >= %d udp dport <= %d counter name blocked drop", ports.First, ports.Last)
	}
	if f.MaxPacket > 0 {
		s.addf("meta length > %d counter name blocked drop", f.MaxPacket)
	}
	sometimes := func(p Share, action ...string) {
		const scale = 1_000_000_000
		if p > 0 {
			s.addf("numgen random mod %d <= %.0f %s", scale, math.Ceil(float64(min(p, 1))*scale)-1, strings.Join(action, " "))
		}
	}
	sometimes(f.Loss, "counter name lost drop")
	for i, offset := range corruptible {
		// Each offset takes an equal share of the packets that are left.
		share := f.Corrupt / (Share(len(corruptible)) - Share(i)*f.Corrupt)
		flip := fmt.Sprintf("@th,%d,8 set @th,%[1]d,8 ^ 16", 8*offset)
		sometimes(share, "meta l4proto != { tcp, icmp, ipv6-icmp }", flip, "counter name corrupted accept")
	}
	sometimes(f.Duplicate, "counter name duplicated dup to", fmt.Sprintf("%q", copyDetour))
	sometimes(f.Reorder, "counter name reordered fwd to", fmt.Sprintf("%q", slowDetour))
	return s
}

package capture

import (
	"slices"

	"github.com/uet-go/uet/wire"
)

// maxFilteredFlows bounds the flows that a Filter remembers.
const maxFilteredFlows = 1 << 17

// A Filter selects packets. An empty list allows any value.
type Filter struct {
	PDCs []wire.PDCID // of either end
	Jobs []wire.JobID

	ofJob map[Flow]bool // the flows whose latest request was of one of Jobs
}

// Match reports whether the packet is wanted. It must see packets in order: one
// that names no job counts for the job last seen on its PDC.
func (f *Filter) Match(p *Packet) bool {
	ofJob := len(f.Jobs) == 0 || f.matchJob(p)
	return ofJob && (len(f.PDCs) == 0 || f.matchPDC(p))
}

func (f *Filter) matchPDC(p *Packet) bool {
	var source, destination wire.PDCID
	switch {
	case p.Parsed == 0:
	case p.Type.IsRequest():
		source, destination = p.Request.SPDCID, p.Request.DPDCID
	case p.Type == wire.TypeControl:
		source, destination = p.Control.SPDCID, p.Control.DPDCID
	case p.Type.IsAck():
		source, destination = p.Ack.SPDCID, p.Ack.DPDCID
	case p.Type.IsNack():
		source, destination = p.Nack.SPDCID, p.Nack.DPDCID
	}
	return slices.Contains(f.PDCs, source) || slices.Contains(f.PDCs, destination)
}

func (f *Filter) matchJob(p *Packet) bool {
	flow, onPDC := p.Flow()
	switch {
	case p.HasSESRequest():
		wanted := slices.Contains(f.Jobs, p.SESRequest.JobID)
		if !wanted {
			delete(f.ofJob, flow)
		} else if onPDC {
			if f.ofJob == nil || len(f.ofJob) >= maxFilteredFlows {
				f.ofJob = map[Flow]bool{}
			}
			f.ofJob[flow] = true
		}
		return wanted
	case p.HasSESResponse() && p.SESResponse.JobID != 0: // a rebuilt response may give 0
		return slices.Contains(f.Jobs, p.SESResponse.JobID)
	}
	return f.ofJob[flow]
}

package wire_test

import (
	"fmt"

	"github.com/uet-go/uet/wire"
)

func Example() {
	pds := wire.Request{Type: wire.TypeRUD, NextHeader: wire.NextRequestStandard, Syn: true, PSN: 1000, SPDCID: 1, ClearPSNOffset: -1}
	ses := wire.SESRequest{Form: pds.NextHeader, Opcode: wire.OpSend, SOM: true, EOM: true, JobID: 7, RequestLength: 5}
	b := append(ses.Append(pds.Append(nil)), "hello"...)

	var p wire.Packet
	if err := p.Parse(b); err != nil {
		panic(err)
	}
	fmt.Printf("%v %d: %v %q for job %d\n", p.Type, p.Request.PSN, p.SESRequest.Opcode, p.Payload, p.SESRequest.JobID)
	// Output: RUD_REQ 1000: SEND "hello" for job 7
}

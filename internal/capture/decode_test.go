package capture

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uet-go/uet/tss"
	"github.com/uet-go/uet/wire"
)

func TestEveryEncapsulationIsDetected(t *testing.T) {
	for _, hosts := range [][2]string{{"10.0.0.1", "10.0.0.2"}, {"fd00::1", "fd00::2"}} {
		for _, port := range []uint16{wire.Port, 0, 49150, 5432} {
			for crc, want := range map[bool]Integrity{true: Good, false: Unprotected} {
				out := route{from: hosts[0], to: hosts[1], entropy: 7, port: port, crc: crc}
				back := out
				back.from, back.to = out.to, out.from
				got, _ := readAll(t, rawPcap(out.ip(request), back.ip(ack)), Options{})
				require.Equal(t, [][]byte{request, ack}, bytesOf(got), out)
				require.Equal(t, []Integrity{want, want}, []Integrity{got[0].Integrity, got[1].Integrity}, out)
				there, _ := got[0].Flow()
				answered, _ := got[1].Flow()
				require.Equal(t, there, answered)
			}
		}
	}
}

func TestPrivatePortsTellProcessesApart(t *testing.T) {
	got, _ := readAll(t, rawPcap(route{from: "10.0.0.1", to: "10.0.0.1", entropy: 16448 + 5, port: 16384}.ip(ack)), Options{})
	require.Equal(t, "10.0.0.1:16448 10.0.0.1:16384", got[0].From.String()+" "+got[0].To.String())
}

func TestOtherTrafficIsSkipped(t *testing.T) {
	tcp, laterFragment := plain.ip(request), plain.ip(request)
	tcp[9], laterFragment[7] = 6, 1
	rtp := route{from: "10.0.0.1", to: "10.0.0.2", entropy: 16386, port: 16384}.ip(append([]byte{0x80}, make([]byte, 171)...))
	rapid.Check(t, func(r *rapid.T) {
		dns := route{from: "10.0.0.1", to: "10.0.0.2", entropy: 40000, port: 53}.ip(rapid.SliceOfN(rapid.Byte(), 0, 100).Draw(r, "query"))
		_, summary := readAll(t, rawPcap(tcp, laterFragment, rtp, dns, nil, plain.ip(ack)), Options{})
		require.Equal(r, Summary{Frames: 6, Packets: 1, Other: 5}, summary)
	})
}

func TestIPv6ExtensionHeaders(t *testing.T) {
	ip := route{from: "fd00::1", to: "fd00::2", port: wire.Port}.ip(ack)
	ip = slices.Insert(ip, ipv6Len, protocolUDP, 0, 1, 4, 0, 0, 0, 0)
	ip[5], ip[6] = ip[5]+8, protocolDestination
	got, _ := readAll(t, rawPcap(ip), Options{})
	require.Equal(t, [][]byte{ack}, bytesOf(got))
}

func TestWrongCRCIsNotTakenForPayload(t *testing.T) {
	for _, packet := range [][]byte{ack, request, message(2048, 1024)[0]} {
		ip := plain.ip(packet)
		ip[len(ip)-1] ^= 1
		got, _ := readAll(t, rawPcap(ip), Options{})
		require.Equal(t, Bad, got[0].Integrity)
		require.Equal(t, packet, got[0].Bytes)
		got, _ = readAll(t, rawPcap(ip), Options{CRC: WithoutCRC})
		require.Len(t, got[0].Bytes, len(packet)+wire.CRCLen)
	}
}

func TestSnapLengthIsNotTrimming(t *testing.T) {
	packets := message(2000, 1024)
	got, _ := readAll(t, snapped(96, plain.ip(packets[0]), plain.ip(packets[1])), Options{TrimmedDSCP: []uint8{0}})
	for i, length := range []int{1024, 976} {
		require.Equal(t, []any{true, false, Unchecked, length, ""}, []any{got[i].Cut, got[i].Trimmed, got[i].Integrity, got[i].PayloadLen, got[i].Problem()})
	}
	got, _ = readAll(t, snapped(50, plain.ip(packets[0])), Options{})
	require.Equal(t, "the capture ends inside the SES header", got[0].Problem())
}

func TestTrimmedPackets(t *testing.T) {
	byLength := plain.ip(message(1024, 1024)[0])[:ipv4Len+24]
	be.PutUint16(byLength[2:], ipv4Len+24)
	marked := route{from: "10.0.0.1", to: "10.0.0.2", port: wire.Port, tos: 16 << 2}
	got, _ := readAll(t, rawPcap(byLength, marked.ip(request[:16]), marked.ip(request)), Options{TrimmedDSCP: []uint8{16}})
	for i, want := range []bool{true, true, false} {
		require.Equal(t, []any{want, false, "", wire.PSN(100)}, []any{got[i].Trimmed, got[i].Cut, got[i].Problem(), got[i].Request.PSN}, i)
	}
}

func TestSuperFramesAreSplit(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		path := plain
		path.crc = rapid.Bool().Draw(r, "CRC")
		mtu := rapid.SampledFrom([]int{1024, 1408, 4096, 8192}).Draw(r, "MTU")
		packets := message(rapid.IntRange(0, 56000).Draw(r, "length"), mtu)
		packets = packets[rapid.IntRange(0, len(packets)-1).Draw(r, "first"):]
		switch rapid.IntRange(0, 3).Draw(r, "shape") {
		case 0:
			packets = slices.Repeat([][]byte{ack}, len(packets))
		case 1:
			packets = append(slices.Repeat([][]byte{request}, len(packets)), ack)
		}
		got, _ := readAll(t, rawPcap(path.ip(packets...)), Options{})
		require.Equal(r, packets, bytesOf(got))
		if last := got[len(got)-1]; len(got) > 1 {
			require.Equal(r, []int{1, len(got)}, []int{last.Frame, last.Segment})
		}
	})
}

func TestCutSuperFrameIsCounted(t *testing.T) {
	got, summary := readAll(t, snapped(128, plain.ip(message(5000, 1024)[1:]...)), Options{})
	require.Equal(t, []int{1, 1024, 1}, []int{len(got), got[0].PayloadLen, summary.CutSuperFrames})
}

func newDomain(t *testing.T, keys *tss.Keys) (*tss.Keys, *tss.Domain) {
	var err error
	if keys == nil {
		keys, err = tss.GenerateKeys(rand.Reader, tss.KeyOptions{})
		require.NoError(t, err)
	}
	domain, err := tss.NewDomain(keys, time.Time{}, rand.Reader)
	require.NoError(t, err)
	return keys, domain
}

func TestSealedPackets(t *testing.T) {
	keys, sender := newDomain(t, nil)
	path, packets := plain, message(2500, 1024)
	path.crc = false
	var sealed [][]byte
	for _, p := range packets {
		b := slices.Concat(make([]byte, sender.HeaderLen()), p, make([]byte, wire.ICVLen))
		require.NoError(t, sender.Seal(append(path.addresses(), path.transport(len(b))...), b))
		sealed = append(sealed, b)
	}
	file := rawPcap(path.ip(sealed...))

	_, member := newDomain(t, keys)
	got, _ := readAll(t, file, Options{Domain: member})
	require.Equal(t, packets, bytesOf(got))
	require.Equal(t, Good, got[2].Integrity)

	got, _ = readAll(t, file, Options{})
	require.Equal(t, sealed, bytesOf(got))
	require.Equal(t, []any{wire.TypeTSS, Unchecked}, []any{got[0].Type, got[0].Integrity})

	_, stranger := newDomain(t, nil)
	got, _ = readAll(t, file, Options{Domain: stranger})
	require.Equal(t, Bad, got[0].Integrity)
	require.ErrorIs(t, got[0].Err, tss.ErrOtherDomain)
}

func TestFilter(t *testing.T) {
	back := route{from: plain.to, to: plain.from, port: wire.Port}
	other := slices.Clone(request)
	other[9], other[11], other[wire.RequestLen+7] = 5, 6, 8 // PDCs 5 and 6, job 8
	packets, _ := readAll(t, rawPcap(plain.ip(request), plain.ip(other), back.ip(ack)), Options{})
	for want, f := range map[string]*Filter{
		"123": {}, "13": {Jobs: []wire.JobID{7}}, "2": {PDCs: []wire.PDCID{6}}, "": {PDCs: []wire.PDCID{1}, Jobs: []wire.JobID{8}},
	} {
		var got []byte
		for i := range packets {
			if f.Match(&packets[i]) {
				got = append(got, byte('1'+i))
			}
		}
		require.Equal(t, want, string(got))
	}
}

func TestPrinter(t *testing.T) {
	got, _ := readAll(t, rawPcap(plain.ip(request)), Options{})
	require.Equal(t, "1 0.000000000 10.0.0.1 > 10.0.0.2 ev=50000 RUD_REQ pdc=1>2 psn=100 clear=-1 | WRITE job=7 pid=0 ri=0 msg=0 at=0/8 som eom data=8\n",
		string(new(Printer).Format(&got[0])))
	require.Contains(t, string((&Printer{Verbose: true}).Format(&got[0])), "\n    ses.opcode = 1 WRITE\n")
	w := Printer{JSON: true}
	require.Contains(t, string(w.Format(&got[0])), `{"frame":1,"time":1700000000.500000000,"src":"10.0.0.1",`)
	require.Zero(t, testing.AllocsPerRun(5, func() { w.Format(&got[0]) }))
}

// printEveryWay requires valid JSON and XML from whatever can be read.
func printEveryWay(t require.TestingT, file []byte) {
	text, object, plot := Printer{Verbose: true, Hex: true}, Printer{JSON: true, Hex: true}, Plot{}
	_, _ = Read(bytes.NewReader(file), Options{TrimmedDSCP: []uint8{16}}, func(p *Packet) error {
		text.Format(p)
		require.True(t, json.Valid(object.Format(p)))
		plot.Add(p)
		return nil
	})
	svgText(t, &plot, "")
}

func FuzzRead(f *testing.F) {
	o := ng{be}
	f.Add(rawPcap(plain.ip(request, ack), plain.ip(message(40, 16)...)))
	f.Add(slices.Concat(o.section(), o.describe(linkRaw), o.packet(0, 0, route{from: "fd00::1", to: "fd00::2"}.ip(ack))))
	f.Add([]byte("TX 12 380000000102030400110022\n"))
	f.Fuzz(func(t *testing.T, file []byte) { printEveryWay(t, file) })
}

// svgText draws the plot and returns the drawing and the text in it.
func svgText(t require.TestingT, plot *Plot, title string) (svg, text string) {
	var b, words strings.Builder
	require.NoError(t, plot.WriteSVG(&b, title))
	for d := xml.NewDecoder(strings.NewReader(b.String())); ; {
		token, err := d.Token()
		if errors.Is(err, io.EOF) {
			return b.String(), words.String()
		}
		require.NoError(t, err)
		if data, ok := token.(xml.CharData); ok {
			words.Write(data)
		}
	}
}

func TestPlotStaysSmallAndKeepsTextAsText(t *testing.T) {
	packets, _ := readAll(t, rawPcap(plain.ip(request)), Options{})
	p := &packets[0]
	p.Request.PSN = 1<<32 - 1000
	var plot Plot
	for i := range 200000 {
		p.Time, p.Request.PSN, p.Request.Retx = p.Time.Add(time.Microsecond), p.Request.PSN+1, i%50000 == 7
		plot.Add(p)
	}
	svg, text := svgText(t, &plot, "<script>&\x00")
	require.Contains(t, text, "<script>&\ufffd: PSN against time (1 of 1 flows)")
	require.Contains(t, text, "requests: 199996, retransmissions: 4,")
	require.Equal(t, 1+4, strings.Count(svg, marks[markResend].shape), "rare marks are all drawn, beside the legend's")
	require.Less(t, len(svg), 64<<10)
}

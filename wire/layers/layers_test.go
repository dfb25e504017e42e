package layers_test

import (
	"encoding/hex"
	"fmt"
	"net"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/wire"
	uetlayers "github.com/uet-go/uet/wire/layers"
)

var (
	finish = gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	ack    = wire.Packet{Type: wire.TypeAck, Ack: wire.Ack{CackPSN: 0x01020304, SPDCID: 0x11, DPDCID: 0x22}}
)

func ipv4(protocol layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: net.IPv4(10, 0, 0, 1), DstIP: net.IPv4(10, 0, 0, 2)}
}

func overUDP(u *uetlayers.UET, payload string) []byte {
	ip, udp := ipv4(layers.IPProtocolUDP), &layers.UDP{SrcPort: 0xbeef, DstPort: wire.Port}
	u.SetLayersForCRC(ip, udp)
	b := gopacket.NewSerializeBuffer()
	if err := udp.SetNetworkLayerForChecksum(ip); err != nil {
		panic(err)
	}
	if err := gopacket.SerializeLayers(b, finish, ip, udp, u, gopacket.Payload(payload)); err != nil {
		panic(err)
	}
	return b.Bytes()
}

func Example() {
	frame := overUDP(&uetlayers.UET{Packet: ack, HasCRC: true}, "")
	packet := gopacket.NewPacket(frame, layers.LayerTypeIPv4, gopacket.Default)
	u := packet.Layer(uetlayers.LayerTypeUET).(*uetlayers.UET)
	fmt.Printf("%v up to %#x, CRC %08x\n", u.Type, u.Ack.CackPSN, u.CRC)
	// Output: ACK up to 0x1020304, CRC 1357e177
}

func TestTrailerIsDetected(t *testing.T) {
	for _, options := range []gopacket.DecodeOptions{gopacket.Default, gopacket.Lazy} {
		for _, hasCRC := range []bool{false, true} {
			packet := gopacket.NewPacket(overUDP(&uetlayers.UET{Packet: ack, HasCRC: hasCRC}, "data"), layers.LayerTypeIPv4, options)
			u := packet.Layer(uetlayers.LayerTypeUET).(*uetlayers.UET)
			require.Equal(t, hasCRC, u.HasCRC)
			require.Equal(t, "380000000102030400110022", hex.EncodeToString(u.LayerContents()))
			require.Equal(t, "data", string(packet.ApplicationLayer().Payload()))
		}
	}
}

func TestParserOverRawIP(t *testing.T) {
	const protocol = 253
	ip, entropy, sent := ipv4(protocol), &uetlayers.Entropy{Value: 0xc0de}, &uetlayers.UET{Packet: ack, HasCRC: true}
	b := gopacket.NewSerializeBuffer()
	require.Error(t, gopacket.SerializeLayers(b, finish, ip, entropy, sent), "the CRC lacks its layers")
	sent.SetLayersForCRC(ip, entropy)
	require.NoError(t, gopacket.SerializeLayers(b, finish, ip, entropy, sent))

	layers.IPProtocolMetadata[protocol] = layers.EnumMetadata{DecodeWith: uetlayers.LayerTypeEntropy, LayerType: uetlayers.LayerTypeEntropy}
	whole := gopacket.NewPacket(b.Bytes(), layers.LayerTypeIPv4, gopacket.Default)
	require.True(t, whole.Layer(uetlayers.LayerTypeUET).(*uetlayers.UET).HasCRC)

	gotEntropy, got := new(uetlayers.Entropy), &uetlayers.UET{HasCRC: true}
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeIPv4, new(layers.IPv4), gotEntropy, got)
	var decoded []gopacket.LayerType
	require.NoError(t, parser.DecodeLayers(b.Bytes(), &decoded))
	require.Equal(t, entropy.Value, gotEntropy.Value)
	require.Equal(t, sent.CRC, got.CRC)
	require.Equal(t, ack.Ack.CackPSN, got.Ack.CackPSN)
}

func TestCutHeaderIsTruncated(t *testing.T) {
	packet := gopacket.NewPacket(ack.Append(nil)[:11], uetlayers.LayerTypeUET, gopacket.Default)
	require.ErrorIs(t, packet.ErrorLayer().Error(), wire.ErrShort)
	require.True(t, packet.Metadata().Truncated)
}

package pds

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/wire"
)

func TestSynLastsUntilTheFirstAck(t *testing.T) {
	p := newPeer(t)
	p.open(RUD, 1)
	second := p.send()
	require.True(t, second.Syn)
	require.Equal(t, first, second.StartPSN())
	require.Equal(t, first.Add(-1), second.ClearPSN())

	answers := p.ack(wire.Ack{CackPSN: first.Add(1)})
	require.Equal(t, Answers{Named: true, Cookie: 1, Defaults: []Cookie{0}}, *answers)
	third := p.send()
	require.False(t, third.Syn)
	require.Equal(t, theirID, third.DPDCID)
	require.Equal(t, first.Add(1), third.ClearPSN())
	require.Nil(t, p.ack(wire.Ack{CackPSN: first.Add(3)}), "it acknowledges what was never sent")
}

func TestSelectiveAckIsNoResult(t *testing.T) {
	p := newPeer(t)
	p.open(RUD, 2)
	answers := p.ack(wire.Ack{Type: wire.TypeAckCC, CackPSN: first.Add(-1), AckPSNOffset: 2, SackPSNOffset: 1, SackBitmap: 3, MPR: 1})
	require.Equal(t, Cookie(1), answers.Cookie)
	require.Empty(t, answers.Defaults, "the lost ACK may have held an error")
	ask := p.one("so the response is asked for").Control
	require.Equal(t, wire.ControlAckRequest, ask.ControlType)
	require.Equal(t, first, ask.PSN)
}

func TestEveryNackCode(t *testing.T) {
	const resend, wait, ignore, end = "resend", "wait", "ignore", "end"
	for action, codes := range map[string][]wire.NackCode{
		resend: {0x01, 0x02, 0x03, 0x0b, 0x1a, 0xfd},
		wait:   {0x04, 0x05, 0x06, 0x07, 0x08, 0x09, 0x0a, 0x15},
		ignore: {0x00, 0x0c, 0x18, 0x1b},
		end:    {0x0e, 0x0f, 0x10, 0x11, 0x13, 0x16, 0x19, 0xfe, 0xff},
	} {
		for _, code := range codes {
			p := newPeer(t)
			p.open(RUD, 2)
			p.nack(wire.Nack{Code: code, PSN: first.Add(1)})
			_, due := p.pdc.NextResend()
			require.Equal(t, action == resend, due, code)
			require.Equal(t, action == end, p.pdc.Ended() != 0, code)
			if action == wait {
				require.Zero(t, p.pdc.Room(), code)
				p.expire()
			}
			if action == resend || action == wait {
				again := p.send()
				require.True(t, again.Retx && again.AckRequest && again.PSN == first.Add(1), code)
			}
		}
	}
}

func TestOrderedModeGoesBackOncePerGap(t *testing.T) {
	p := newPeer(t)
	p.open(ROD, 4)
	gap := wire.Nack{Code: wire.NackOutOfOrder, PSN: first.Add(2), SPDCID: theirID, Payload: uint32(first.Add(1))}
	p.nack(gap)
	for n := range int32(3) {
		require.Equal(t, first.Add(1+n), p.send().PSN)
	}
	gap.PSN++
	p.nack(gap)
	require.Zero(t, p.pdc.Lost(), "the rest of the old flight draws the same NACK")
	gap.Retx = true
	p.nack(gap)
	require.Equal(t, 3, p.pdc.Lost(), "the resend was lost too")
}

func TestNewStartPSNRenumbers(t *testing.T) {
	p := newPeer(t)
	p.open(RUD, 2)
	p.nack(wire.Nack{Code: wire.NackNewStartPSN, PSN: first, Payload: 5000})
	p.nack(wire.Nack{Code: wire.NackNewStartPSN, PSN: first.Add(1), Payload: 9000})
	for n := range wire.PSN(2) {
		h := p.send()
		require.True(t, h.Syn && h.PSN == 5000+n && h.StartPSN() == 5000)
	}
}

func TestTimeoutsBackOffAndSilenceEnds(t *testing.T) {
	p := newPeer(t)
	p.open(RUD, 1)
	start, resends := p.now, 0
	for p.pdc.Ended() == 0 {
		p.expire()
		if _, due := p.pdc.NextResend(); due {
			p.send()
			resends++
		}
	}
	require.Equal(t, Unreachable, p.pdc.Ended())
	require.Equal(t, p.layer.opts.PeerTimeout, p.now.Sub(start))
	require.InDelta(t, 31, resends, 3, "a few quick ones, then one a second")
}

func TestClosing(t *testing.T) {
	for name, ask := range map[string]func(*peer){
		"when idle":        func(*peer) {},
		"on Close Request": func(p *peer) { p.command(wire.Control{ControlType: wire.ControlCloseRequest, PSN: first}) },
		"on an ACK's flag": func(p *peer) { p.ack(wire.Ack{CackPSN: first, Ask: wire.AskClose}) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.open(RUD, 1)
			p.ack(wire.Ack{CackPSN: first})
			ask(p)
			p.output()
			require.Equal(t, name != "when idle", p.pdc.Draining())
			p.expire()
			command := p.one("the Close").Control
			require.True(t, command.ControlType == wire.ControlCloseCommand && command.AckRequest && command.PSN == first.Add(1))
			// The reference provider acknowledges it by offset alone.
			p.ack(wire.Ack{CackPSN: first, AckPSNOffset: 1})
			require.Equal(t, Closed, p.pdc.Ended())
		})
	}
}

func TestClearRequestDrawsAClear(t *testing.T) {
	p := newPeer(t)
	p.open(RUD, 1)
	p.ack(wire.Ack{CackPSN: first.Add(-1), AckPSNOffset: 1})
	p.command(wire.Control{ControlType: wire.ControlClearRequest, Payload: uint32(first)})
	command := p.one("the Clear").Control
	require.True(t, command.ControlType == wire.ControlClearCommand && command.Payload == uint32(first))
}

func TestDisownedCloseIsResentAsAClose(t *testing.T) {
	p := newPeer(t)
	p.open(RUD, 1)
	p.ack(wire.Ack{CackPSN: first})
	p.expire()
	p.ack(wire.Ack{Type: wire.TypeAckCC, CackPSN: first, SackPSNOffset: 1, SackBitmap: 1, MPR: 1})
	p.output()
	p.nack(wire.Nack{Code: wire.NackNotReceived, PSN: first.Add(1)})
	_, due := p.pdc.NextResend()
	require.False(t, due, "SES has no such packet to build")
	command := p.one("the Close").Control
	require.True(t, command.ControlType == wire.ControlCloseCommand && command.Retx && command.PSN == first.Add(1))
}

func TestSilenceDoesNotCountAgainstThePath(t *testing.T) {
	p := newPeer(t)
	p.open(RUD, 2)
	timeout := p.layer.opts.PeerTimeout
	p.now = p.now.Add(timeout - 1)
	p.ack(wire.Ack{CackPSN: first.Add(-1), AckPSNOffset: 2})
	require.Equal(t, p.now.Add(timeout), p.pdc.failAt())
}

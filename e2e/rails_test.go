package e2e

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

func TestMessageSurvivesTheLossOfAnyRail(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		for _, dying := range []string{"eth0", "eth3"} {
			t.Run(dying, func(t *testing.T) {
				l := labtest.New(t, lab.Config{Rails: 4})
				cfg := uet.Config{Link: link, Interface: "eth0", Rails: "eth1,eth2,eth3"}
				a, b := open(t, l.Hosts[0], cfg), open(t, l.Hosts[1], cfg)
				connect(a, b)
				data := bytes.Repeat([]byte("0123456789abcdefg"), 4<<20)
				room := make([]byte, len(data))
				region, err := b.Register(room, uet.RegionConfig{Access: uet.RemoteWritable})
				require.NoError(t, err)
				for a.count("tx_other_rail_packets") == 0 || b.count("tx_other_rail_packets") == 0 {
					require.NoError(t, a.Write(a.ctx, a.peer, 0, 0, data[:1<<20]))
				}

				_, err = a.Post(uet.Op{Kind: uet.Write, Peer: a.peer, Buffer: data})
				require.NoError(t, err)
				require.NoError(t, l.Hosts[1].Run("ip", "link", "set", dying, "down"))
				require.NoError(t, a.Write(a.ctx, a.peer, 0, 0, data))
				require.NoError(t, a.Drain(a.ctx))
				var done [1]uet.Completion
				require.Equal(t, 1, a.Poll(done[:]))
				require.NoError(t, done[0].Err())
				require.NoError(t, region.Close())
				require.True(t, bytes.Equal(data, room))
			})
		}
	})
}

//go:build verbs

package roce_test

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/verbs"
)

var plainServer = netip.MustParseAddrPort(guestIP + ":7000")

func connect(t *testing.T) (client, server *verbs.Conn) {
	ctx := testContext(t)
	l, err := verbs.Listen(plainServer)
	require.NoError(t, err)
	defer l.Close()
	client, err = verbs.Resolve(ctx, netip.Addr{}, plainServer)
	require.NoError(t, err)
	connected := make(chan error)
	go func() { connected <- client.Connect(ctx, []byte("hello")) }()
	server, err = l.Next(ctx)
	require.NoError(t, err)
	require.NoError(t, server.Accept(ctx, []byte("welcome")))
	require.NoError(t, <-connected)
	t.Cleanup(func() { client.Close(); server.Close() })
	assert.Equal(t, "hello welcome", string(server.PrivateData()[:5])+" "+string(client.PrivateData()[:7]))
	return client, server
}

func do(t *testing.T, c *verbs.Conn, w verbs.Work) (verbs.Completion, error) {
	require.NoError(t, c.Post(w))
	return c.Wait(testContext(t))
}

func testPlainWork(t *testing.T) {
	client, server := connect(t)
	ours, theirs := noise(1024, 1), make([]byte, 1024)
	must(client.Register(ours, 0))
	remote := must(server.Register(theirs, verbs.RemoteRead|verbs.RemoteWrite|verbs.RemoteAtomic))
	for _, kind := range []verbs.Kind{verbs.Send, verbs.SendImmediate, verbs.WriteImmediate} {
		clear(theirs)
		require.NoError(t, server.Post(verbs.Work{Kind: verbs.Receive, Context: 2, Buffer: theirs}))
		sent := must(do(t, client, verbs.Work{Kind: kind, Context: 1, Buffer: ours[:500], Remote: remote, Immediate: 0x01020304}))
		assert.Equal(t, verbs.Completion{Kind: kind, Context: 1, Length: 500}, sent)
		want := verbs.Completion{Kind: verbs.Receive, Context: 2, Length: 500}
		if kind != verbs.Send {
			want.Immediate, want.HasImmediate = 0x01020304, true
		}
		assert.Equal(t, want, must(server.Wait(testContext(t))))
		assert.Equal(t, ours[:500], theirs[:500])
	}
	word := ours[:8]
	binary.NativeEndian.PutUint64(word, 40)
	for _, c := range []struct {
		work verbs.Work
		old  uint64
	}{
		{verbs.Work{Kind: verbs.Write}, 40},
		{verbs.Work{Kind: verbs.FetchAdd, Operand: 2}, 40},
		{verbs.Work{Kind: verbs.CompareSwap, Compare: 41, Operand: 7}, 42},
		{verbs.Work{Kind: verbs.CompareSwap, Compare: 42, Operand: 9}, 42},
		{verbs.Work{Kind: verbs.Read}, 9},
	} {
		c.work.Buffer, c.work.Remote = word, remote
		must(do(t, client, c.work))
		assert.Equal(t, c.old, binary.NativeEndian.Uint64(word), c.work)
	}
	require.NoError(t, client.Close())
	_, err := server.Wait(testContext(t))
	assert.ErrorIs(t, err, verbs.ErrDisconnected)
}

func testPlainFailures(t *testing.T) {
	lonely := must(verbs.Resolve(testContext(t), netip.Addr{}, plainServer))
	defer lonely.Close()
	assert.Error(t, lonely.Post(verbs.Work{Kind: verbs.Send}))
	assert.ErrorIs(t, lonely.Connect(testContext(t), nil), verbs.ErrRefused)

	client, server := connect(t)
	word := make([]byte, 8)
	assert.ErrorContains(t, client.Post(verbs.Work{Kind: verbs.Send, Buffer: word}), "registered")
	must(client.Register(word, 0))
	for range verbs.QueueDepth {
		require.NoError(t, server.Post(verbs.Work{Kind: verbs.Receive}))
	}
	assert.ErrorIs(t, server.Post(verbs.Work{Kind: verbs.Receive}), verbs.ErrQueueFull)
	noAtomics := must(server.Register(make([]byte, 64), verbs.RemoteWrite))
	_, err := do(t, client, verbs.Work{Kind: verbs.FetchAdd, Buffer: word, Remote: noAtomics})
	assert.ErrorIs(t, err, verbs.ErrAccess)
	assert.ErrorIs(t, client.Post(verbs.Work{Kind: verbs.Send}), verbs.ErrDisconnected)
}

package uet_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// twoEndpoints stands for two processes that have exchanged their addresses.
// It returns both endpoints, and the handle by which the first knows the second.
func twoEndpoints() (a, b *uet.Endpoint, peer uet.Peer) {
	config := uet.Config{Bind: netip.MustParseAddr("127.47.93.1")}
	a = must(must(uet.Open(config)).NewEndpoint(uet.EndpointConfig{}))
	b = must(must(uet.Open(config)).NewEndpoint(uet.EndpointConfig{}))
	return a, b, must(a.FEP().AddPeer(b.Address()))
}

// A message from one FEP to another, with the blocking calls.
func Example() {
	ctx := context.Background()

	// Without Bind, Open takes the address of the routable interface.
	server, err := uet.Open(uet.Config{Bind: netip.MustParseAddr("127.47.93.2")})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	inbox := must(server.NewEndpoint(uet.EndpointConfig{}))

	client := must(uet.Open(uet.Config{Bind: netip.MustParseAddr("127.47.93.3")}))
	defer client.Close()
	outbox := must(client.NewEndpoint(uet.EndpointConfig{}))

	// An address crosses between processes as text or as bytes.
	peer := must(client.AddPeer(must(uet.ParseAddress(inbox.Address().String()))))
	if err := outbox.Send(ctx, peer, []byte("hello")); err != nil {
		fmt.Println(err)
	}

	buffer := make([]byte, 64)
	c := must(inbox.Receive(ctx, uet.AnyPeer, buffer))
	fmt.Printf("%s\n", buffer[:c.Length])
	// Output: hello
}

// Posting in batches and polling is the fast way: it allocates nothing, and the
// packets of a batch share system calls.
func ExampleEndpoint_Post() {
	sender, receiver, peer := twoEndpoints()
	defer sender.FEP().Close()
	defer receiver.FEP().Close()

	words := []string{"red", "green", "blue"}
	var rooms [3][8]byte
	var sends, receives []uet.Op
	for i, word := range words {
		tag := uint64(i)
		sends = append(sends, uet.Op{Kind: uet.Send, Flags: uet.Tagged, Peer: peer, Tag: tag, Buffer: []byte(word)})
		receives = append(receives, uet.Op{Kind: uet.Receive, Flags: uet.Tagged, Tag: tag, Context: tag, Buffer: rooms[i][:]})
	}
	must(receiver.Post(receives...))
	must(sender.Post(sends...))

	var completions [16]uet.Completion
	for left := len(words); left > 0 && receiver.Wait(context.Background()) == nil; {
		for _, c := range completions[:receiver.Poll(completions[:])] {
			fmt.Printf("%d: %s %v\n", c.Context, rooms[c.Context][:c.Length], c.Err())
			left--
		}
	}
	// Unordered output:
	// 0: red <nil>
	// 1: green <nil>
	// 2: blue <nil>
}

// A peer writes and reads registered memory with no call at the target.
func ExampleEndpoint_Register() {
	ctx := context.Background()
	initiator, target, peer := twoEndpoints()
	defer initiator.FEP().Close()
	defer target.FEP().Close()

	memory := []byte("hello, .....")
	region := must(target.Register(memory, uet.RegionConfig{Access: uet.RemoteReadable | uet.RemoteWritable, RandomKey: true}))
	defer region.Close()

	whole := make([]byte, len(memory))
	err := errors.Join(
		initiator.Write(ctx, peer, region.Key(), 7, []byte("world")),
		initiator.Read(ctx, peer, region.Key(), 0, whole),
	)
	fmt.Printf("%s %v\n", whole, err)

	err = initiator.Write(ctx, peer, region.Key(), 10, []byte("too far"))
	fmt.Println(errors.Is(err, uet.ErrOutOfRange))
	// Output:
	// hello, world <nil>
	// true
}

// Do runs any one operation: here, a fetch-and-add.
func ExampleEndpoint_Do() {
	initiator, target, peer := twoEndpoints()
	defer initiator.FEP().Close()
	defer target.FEP().Close()
	counter := must(target.Register(make([]byte, 8), uet.RegionConfig{Access: uet.RemoteReadable | uet.RemoteWritable, Key: 1}))

	old := make([]byte, 8)
	for range 3 {
		must(initiator.Do(context.Background(), uet.Op{
			Kind: uet.FetchAtomic, Atomic: wire.AtomicSum, Datatype: wire.Uint64,
			Peer: peer, Key: counter.Key(), Buffer: binary.NativeEndian.AppendUint64(nil, 10), Result: old,
		}))
		fmt.Println(binary.NativeEndian.Uint64(old))
	}
	// Output:
	// 0
	// 10
	// 20
}

// A receiver that does not know a message's size peeks at it first.
func Example_peek() {
	ctx := context.Background()
	sender, receiver, peer := twoEndpoints()
	defer sender.FEP().Close()
	defer receiver.FEP().Close()
	must(sender.Do(ctx, uet.Op{Kind: uet.Send, Flags: uet.Tagged, Peer: peer, Tag: 42, Buffer: make([]byte, 12345)}))

	// Claim keeps any other receive from taking the message meanwhile.
	seen := must(receiver.Do(ctx, uet.Op{Kind: uet.Peek, Flags: uet.Tagged | uet.Claim, Ignore: ^uint64(0)}))
	room := make([]byte, seen.MessageLength)
	got := must(receiver.Do(ctx, uet.Op{Kind: uet.Receive, Flags: uet.Tagged | uet.Claim, Key: seen.Key, Buffer: room}))
	fmt.Println(got.Tag, got.Length)
	// Output: 42 12345
}

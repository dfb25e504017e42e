// Hello sends itself a message. The installation tests build it in a module of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/uet-go/uet"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	fep := must(uet.Open(uet.Config{Bind: netip.MustParseAddr("127.0.0.1")}))
	defer fep.Close()
	ep := must(fep.NewEndpoint(uet.EndpointConfig{}))
	self := must(fep.AddPeer(ep.Address()))
	must(ep.Post(uet.Op{Kind: uet.Send, Peer: self, Buffer: []byte("hello")}))
	room := make([]byte, 16)
	fmt.Println(string(room[:must(ep.Receive(context.Background(), self, room)).Length]))
}

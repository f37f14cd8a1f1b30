package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/master"
)

// startExampleMaster starts a master in this process.
func startExampleMaster() (address string, stop func()) {
	config := master.DefaultConfig()
	config.Address, config.HTTPAddress = "127.0.0.1:0", ""
	config.DataDir = must(os.MkdirTemp("", "master"))
	m := must(master.Start(config))
	return m.Addr(), func() { check(errors.Join(m.Close(), os.RemoveAll(config.DataDir))) }
}

func openStore() (store *client.Client, stop func()) {
	address, stopMaster := startExampleMaster()
	store = must(client.Open(context.Background(), client.Config{Masters: []string{address}, SegmentSize: 64 << 20}))
	return store, func() {
		check(store.Close())
		stopMaster()
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	masterAddress, stop := startExampleMaster()
	defer stop()
	ctx := context.Background()

	store, err := client.Open(ctx, client.Config{Masters: []string{masterAddress}, SegmentSize: 64 << 20})
	if err != nil {
		panic(err)
	}
	defer store.Close()

	if err := store.Put(ctx, "greeting", []byte("hello")); err != nil {
		panic(err)
	}
	value, err := store.Get(ctx, "greeting")
	fmt.Printf("%s, a miss: %v\n", value, errors.Is(err, client.ErrNotFound))
	// Output: hello, a miss: false
}

// A block is gathered from one slice per layer, and scattered differently on the way back.
func ExampleClient_PutBatch() {
	store, stop := openStore()
	defer stop()
	ctx := context.Background()

	layers := [][]byte{[]byte("aaaa"), []byte("bbbb"), []byte("cccc")}
	errs := store.PutBatch(ctx, []client.Item{{Key: "block", Slices: layers}}, client.PutOptions{SoftPin: true})
	check(errors.Join(errs...))

	front, back := make([]byte, 6), make([]byte, 6)
	result := store.GetBatch(ctx, []client.Read{{Key: "block", Slices: [][]byte{front, back}}})[0]
	fmt.Printf("%d %s %s %v\n", result.N, front, back, result.Err)
	// Output: 12 aaaabb bbcccc <nil>
}

// Ranged reads fetch one layer at a time. The version ties them to one put.
func ExampleClient_GetBatch() {
	store, stop := openStore()
	defer stop()
	ctx := context.Background()
	check(store.Put(ctx, "block", []byte("aaaabbbbcccc")))

	info := store.Stat(ctx, "block")[0]
	check(info.Err)
	layer := make([]byte, 4)
	for offset := int64(0); offset < info.Size; offset += 4 {
		read := client.Read{Key: "block", Version: info.Version, Slices: [][]byte{layer}, Offsets: []int64{offset}}
		check(store.GetBatch(ctx, []client.Read{read})[0].Err)
		fmt.Printf("%s\n", layer)
	}
	// Output:
	// aaaa
	// bbbb
	// cccc
}

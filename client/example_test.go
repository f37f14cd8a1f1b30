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

// openStore starts a master in this process and joins it with a 64 MiB segment.
func openStore() (store *client.Client, stop func()) {
	config := master.DefaultConfig()
	config.Address, config.HTTPAddress = "127.0.0.1:0", ""
	config.DataDir = must(os.MkdirTemp("", "master"))
	m := must(master.Start(config))
	store = must(client.Open(context.Background(), client.Config{Masters: []string{m.Addr()}, SegmentSize: 64 << 20}))
	return store, func() { check(errors.Join(store.Close(), m.Close(), os.RemoveAll(config.DataDir))) }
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
	store, stop := openStore()
	defer stop()
	ctx := context.Background()

	check(store.Put(ctx, "greeting", []byte("hello")))
	fmt.Printf("%s\n", must(store.Get(ctx, "greeting")))

	_, err := store.Get(ctx, "absent")
	fmt.Println(errors.Is(err, client.ErrNotFound))
	// Output:
	// hello
	// true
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

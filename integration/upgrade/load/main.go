// Command load is the client of the upgrade tests. It is built once against the
// release and once against today's tree, so it may use only the released API.
//
//	load NAME tcp|shm MASTERS METADATA_URL
//
// It puts the keys NAME/0, NAME/1 and so on, and reads those of every load. A value
// follows from its key, so any load can check every byte. The first call that fails
// ends the process. It has a user's timeouts, and retries nothing.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
)

// request asks for a check. The reply is how many of this load's puts are acknowledged.
type request struct {
	Ledger map[string]int // that number for every load so far, by name
	Peers  []string       // the loads that are running
	Stop   bool           // stop putting, read every value again, and end
}

type load struct {
	name      string
	path      engine.Path
	store     *client.Client
	transfers *engine.Transfers
	puts      atomic.Int64
	ledger    atomic.Pointer[map[string]int]
}

var ctx = context.Background()

func main() {
	l := &load{name: os.Args[1], path: engine.Path(os.Args[2])}
	l.ledger.Store(new(map[string]int))
	config := client.Config{Masters: strings.Split(os.Args[3], ","), Engine: engine.Config{Host: "127.0.0.1"}}
	if l.path == engine.PathTCP {
		config.Engine.Force, config.Checksum = l.path, true
	}
	var err error
	l.store, err = client.Open(ctx, config)
	must("open", err)
	l.openTransfers(engine.TransferConfig{Engine: config.Engine, Metadata: os.Args[4], Name: l.name})

	stop := make(chan struct{})
	go l.run(stop)
	requests, replies := json.NewDecoder(os.NewFile(3, "requests")), json.NewEncoder(os.NewFile(4, "replies"))
	for stopped := false; !stopped; {
		var r request
		must("read a request", requests.Decode(&r))
		if stopped = r.Stop; stopped {
			stop <- struct{}{}
			r.Ledger[l.name] = int(l.puts.Load())
			l.readSince(nil, r.Ledger)
			must("close", errors.Join(l.store.Close(), l.transfers.Close()))
		} else {
			l.check(r)
		}
		must("reply", replies.Encode(l.puts.Load()))
	}
}

// run keeps calls going while the test restarts masters and holders.
func (l *load) run(stop <-chan struct{}) {
	segments := l.segments()
	for n := 0; ; n++ {
		// Each holder gets values that only it has, so that no path goes unread.
		options := client.PutOptions{PreferredSegments: []string{segments[n%len(segments)]}, Replicas: 1 + n%3/2}
		key, value := entry(l.name, n)
		must("put "+key, l.store.PutBatch(ctx, []client.Item{{Key: key, Slices: [][]byte{value}}}, options)[0])
		l.puts.Add(1)
		for name, puts := range *l.ledger.Load() {
			i := rand.IntN(puts)
			l.read(name, i, i+1)
			break // Go starts each walk of a map at a random entry.
		}
		select {
		case <-stop:
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// check reads the values that are new in the ledger, sees that the puts go on, and makes the rarer calls.
func (l *load) check(r request) {
	before := l.puts.Load()
	l.segments()
	l.readSince(*l.ledger.Load(), r.Ledger)
	l.ledger.Store(&r.Ledger)
	for l.puts.Load() < before+5 {
		time.Sleep(10 * time.Millisecond)
	}
	l.rarerCalls()
	for _, peer := range r.Peers {
		if peer != l.name {
			l.transfer(peer)
		}
	}
}

// segments lists the pool's segments, and makes sure that each is reached over the load's path.
func (l *load) segments() (names []string) {
	routes, err := l.store.Routes(ctx)
	must("list the routes", err)
	for _, route := range routes {
		if route.Err != nil || route.Path != l.path {
			log.Fatalf("want the path %s, got %+v", l.path, route)
		}
		names = append(names, route.Segment)
	}
	return names
}

// readSince reads the values that one ledger has beyond an older one.
func (l *load) readSince(older, ledger map[string]int) {
	for name, puts := range ledger {
		for from := older[name]; from < puts; from += 64 {
			l.read(name, from, min(from+64, puts))
		}
	}
}

// read gets a run of one load's values in one batch.
func (l *load) read(name string, from, to int) {
	reads, values := make([]client.Read, to-from), make([][]byte, to-from)
	for i := range reads {
		reads[i].Key, values[i] = entry(name, from+i)
		reads[i].Slices = [][]byte{make([]byte, len(values[i]))}
	}
	for i, result := range l.store.GetBatch(ctx, reads) {
		same("get "+reads[i].Key, reads[i].Slices[0][:result.N], values[i], result.Err)
	}
}

// rarerCalls takes one key through an upload, a ranged read, a replacement and a removal.
func (l *load) rarerCalls() {
	key := "scratch/" + l.name
	first, second := noise(key, 3000), noise(key+" again", 5000)
	uploads, errs := l.store.StartUploads(ctx, []client.UploadItem{{Key: key, Size: int64(len(first))}}, client.PutOptions{HardPin: true})
	must("start an upload", errs[0])
	write := client.UploadWrite{Upload: uploads[0], Slices: [][]byte{first[1000:], first[:1000]}, Offsets: []int64{1000, 0}}
	must("write an upload", l.store.WriteUploads(ctx, []client.UploadWrite{write})[0].Err)
	must("commit an upload", l.store.CommitUploads(ctx, uploads)[0])

	part := make([]byte, 1000)
	ranged := client.Read{Key: key, Slices: [][]byte{part}, Offsets: []int64{500}, Version: l.store.Stat(ctx, key)[0].Version}
	same("get a range", part, first[500:1500], l.store.GetBatch(ctx, []client.Read{ranged})[0].Err)

	must("replace", l.store.PutBatch(ctx, []client.Item{{Key: key, Slices: [][]byte{second}}}, client.PutOptions{Replace: true})[0])
	got, err := l.store.Get(ctx, key)
	same("get what replaced it", got, second, err)

	must("remove", l.store.Remove(ctx, key, client.RemoveOptions{Force: true}))
	present, err := l.store.Exists(ctx, key, l.name+"/0")
	if err != nil || !slices.Equal(present, []bool{false, true}) {
		log.Fatalf("exists of a removed key and a stored one gave %v, %v", present, err)
	}
}

// transferSize is half of a load's buffer. Peers read the first half, and write the second.
const transferSize = 256 << 10

func (l *load) openTransfers(config engine.TransferConfig) {
	var err error
	l.transfers, err = engine.OpenTransfers(ctx, config)
	must("open the transfer engine", err)
	must("register", l.transfers.Register(noise(l.name, 2*transferSize)))
}

// transfer reads what a peer has filled in, and then writes to the peer and reads that back.
// The test has one load check at a time, so nobody else writes there meanwhile. The transfer
// engine has no path over shared memory, so this takes TCP whatever the load's path is.
func (l *load) transfer(peer string) {
	buffers, err := l.transfers.Buffers(ctx, peer)
	must("find the buffers of "+peer, err)
	sent, got := noise(fmt.Sprint(l.name, l.puts.Load()), transferSize), make([]byte, 2*transferSize)
	must("write to "+peer, l.transfers.Write(ctx, peer, []engine.Piece{{Local: sent, Remote: buffers[0].Address + transferSize}}))
	err = l.transfers.Read(ctx, peer, []engine.Piece{{Local: got, Remote: buffers[0].Address}})
	same("read from "+peer, got, append(noise(peer, transferSize), sent...), err)
}

// entry returns a load's nth key and value. Large values grow rarer, so that
// the pool does not fill and evict, however long a test takes.
func entry(name string, n int) (key string, value []byte) {
	key, size := fmt.Sprint(name, "/", n), 1+n*769%4096
	if n&(n-1) == 0 {
		size += 300 << 10
	}
	return key, noise(key, size)
}

func noise(seed string, size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(value) // never fails
	return value
}

func same(call string, got, want []byte, err error) {
	if must(call, err); !bytes.Equal(got, want) {
		log.Fatalf("%s: wrong bytes", call)
	}
}

func must(call string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", call, err)
	}
}

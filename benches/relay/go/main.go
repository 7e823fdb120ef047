// A TCP relay that delays every byte, for kernels without netem.
//
// It passes each port among its arguments from 127.0.0.2 to 127.0.0.1. A line of standard input
// sets the delay in each direction, such as "1ms", and is echoed once it holds.
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	chunkBytes = 256 << 10
	// Far more than a disk takes during one delay, so the relay limits no window.
	chunksInFlight = 1024
)

type chunk struct {
	buffer *[chunkBytes]byte
	length int
	due    time.Time
}

var (
	delay   atomic.Int64
	buffers = sync.Pool{New: func() any { return new([chunkBytes]byte) }}
)

func main() {
	for _, port := range os.Args[1:] {
		listener, err := net.Listen("tcp", "127.0.0.2:"+port)
		if err != nil {
			log.Fatal(err)
		}
		go serve(listener, "127.0.0.1:"+port)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		wanted, err := time.ParseDuration(lines.Text())
		if err != nil {
			log.Fatal(err)
		}
		delay.Store(int64(wanted))
		fmt.Println(lines.Text())
	}
}

func serve(listener net.Listener, target string) {
	for {
		near, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		far, err := net.Dial("tcp", target)
		if err != nil {
			near.Close()
			continue
		}
		go pass(near, far)
		go pass(far, near)
	}
}

// pass keeps reading while earlier chunks wait, as a long wire would.
func pass(from, to net.Conn) {
	chunks := make(chan chunk, chunksInFlight)
	go func() {
		defer close(chunks)
		for {
			buffer := buffers.Get().(*[chunkBytes]byte)
			length, err := from.Read(buffer[:])
			if err != nil {
				return
			}
			chunks <- chunk{buffer, length, time.Now().Add(time.Duration(delay.Load()))}
		}
	}()
	defer to.Close()
	for next := range chunks {
		time.Sleep(time.Until(next.due))
		if _, err := to.Write(next.buffer[:next.length]); err != nil {
			from.Close()
		}
		buffers.Put(next.buffer)
	}
}

package main

import (
	"bufio"
	"fmt"
	"log"
	"net/url"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// A call is one line from the runner.
type call struct{ url.Values }

func (c call) number(name string) int64 {
	value, _ := strconv.ParseInt(c.Get(name), 10, 64)
	return value
}

func (c call) seconds(name string) time.Duration {
	return time.Duration(c.number(name)) * time.Second
}

// An operation adds its results to the reply.
type operation func(c call, reply url.Values) error

var (
	output  sync.Mutex
	lastRef atomic.Int64
	// Clients, transactions, received messages and open questions. Their names never clash.
	objects sync.Map
)

func keep(object any) string {
	ref := strconv.FormatInt(lastRef.Add(1), 10)
	objects.Store(ref, object)
	return ref
}

func named[T any](c call, field string) T {
	object, _ := objects.Load(c.Get(field))
	return object.(T)
}

func say(fields url.Values) {
	output.Lock()
	defer output.Unlock()
	fmt.Println("@" + fields.Encode())
}

func ask(c call, message string) string {
	verdict := make(chan string)
	say(url.Values{"question": {keep(verdict)}, "client": c.Values["client"], "message": {message}})
	return <-verdict
}

func answer(c call, _ url.Values) error {
	named[chan string](c, "question") <- c.Get("verdict")
	return nil
}

func serve(operations map[string]operation) {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		fields, err := url.ParseQuery(lines.Text())
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			reply := url.Values{"call": fields["call"]}
			if err := operations[fields.Get("op")](call{fields}, reply); err != nil {
				reply.Set("error", err.Error())
			}
			say(reply)
		}()
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}
}

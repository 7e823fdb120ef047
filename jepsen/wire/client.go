// Package wire speaks RocketMQ's remoting protocol. It never retries, so every
// duplicate that the strict workloads see is the broker's.
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"time"
)

// Request codes.
const (
	SendMessage      = 10
	Pull             = 11
	QueryOffset      = 14
	CommitOffset     = 15
	PutTopic         = 17
	RuntimeInfo      = 28
	GetMaxOffset     = 30
	Heartbeat        = 34
	Unregister       = 35
	SendBack         = 36
	EndTransaction   = 37
	ListConsumers    = 38
	CheckTransaction = 39
	LockQueues       = 41
	UnlockQueues     = 42
	PutGroup         = 200
	DeleteGroup      = 207
	DeleteTopic      = 215
	GetTopicConfig   = 351
	GetGroupConfig   = 352
	Recall           = 370
	Pop              = 200050
	Ack              = 200051
	ChangeInvisible  = 200053
	BatchAck         = 200151
)

// Response codes.
const (
	Success          = 0
	Busy             = 2
	IllegalMessage   = 13
	Unavailable      = 14
	NoPermission     = 16
	NoSuchTopic      = 17
	NothingNew       = 19
	PullAgain        = 20
	OffsetMoved      = 21
	NoOffset         = 22
	NoSuchGroup      = 26
	InvalidParameter = 29
	StaleHandle      = 208
	PollingFull      = 209
	PollingTimeout   = 210
	IllegalOperation = 604
)

const (
	responseFlag = 1
	// OneWay is the flag of a request that gets no response.
	OneWay        = 2
	maxFrameBytes = 16 << 20
)

var (
	// ErrNotSent means that no byte of the request left the client.
	ErrNotSent = errors.New("cannot connect")
	errOneWay  = errors.New("sent one-way")
	errTimeout = errors.New("timed out")
	errBroken  = errors.New("connection broken")
)

type Fields map[string]string

// Command is a request or a response.
type Command struct {
	Code   int    `json:"code"`
	Opaque int32  `json:"opaque"`
	Flag   int    `json:"flag"`
	Remark string `json:"remark,omitempty"`
	Fields Fields `json:"extFields,omitempty"`
	Body   []byte `json:"-"`
}

// Number returns a numeric field, or -1, which no checker accepts as an offset.
func (f Fields) Number(name string) int64 {
	number, err := strconv.ParseInt(f[name], 10, 64)
	if err != nil {
		return -1
	}
	return number
}

// Client calls one address, over one connection at a time. Calls may overlap.
type Client struct {
	Addr string
	// Once forbids a second connection, for a client whose state the broker ties to the first.
	Once bool
	// OnRequest, if set, gets the broker's own requests. It must not block.
	OnRequest func(Command)

	lock    sync.Mutex
	current *connection
	opaque  int32
}

type connection struct {
	net.Conn
	waiting sync.Map // opaque to chan Command
	broken  chan struct{}
}

// Call sends a request once. If the last connection broke, it opens another first.
func (c *Client) Call(request Command, timeout time.Duration) (Command, error) {
	deadline := time.Now().Add(timeout)
	conn, opaque, err := c.connect(timeout)
	if err != nil {
		return Command{}, ErrNotSent
	}
	request.Opaque = opaque
	answer := make(chan Command, 1)
	conn.waiting.Store(opaque, answer)
	defer conn.waiting.Delete(opaque)

	conn.SetWriteDeadline(deadline)
	if _, err := conn.Write(encode(request)); err != nil {
		conn.Close()
		return Command{}, errBroken
	}
	if request.Flag&OneWay != 0 {
		return Command{}, errOneWay
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case response := <-answer:
		return response, nil
	case <-conn.broken:
		if len(answer) > 0 {
			return <-answer, nil
		}
		return Command{}, errBroken
	case <-timer.C:
		return Command{}, errTimeout
	}
}

// Demand is Call for a request whose only good answer is Success.
func (c *Client) Demand(request Command, timeout time.Duration) (Command, error) {
	response, err := c.Call(request, timeout)
	if err == nil && response.Code != Success {
		err = fmt.Errorf("code %d: %s", response.Code, response.Remark)
	}
	return response, err
}

func (c *Client) Close() {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.current != nil {
		c.current.Close()
	}
}

func (c *Client) connect(timeout time.Duration) (*connection, int32, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.opaque++
	if c.current != nil {
		select {
		case <-c.current.broken:
			if c.Once {
				return nil, 0, errBroken
			}
		default:
			return c.current, c.opaque, nil
		}
	}
	socket, err := net.DialTimeout("tcp", c.Addr, timeout)
	if err != nil {
		return nil, 0, err
	}
	c.current = &connection{Conn: socket, broken: make(chan struct{})}
	go c.current.receive(c.OnRequest)
	return c.current, c.opaque, nil
}

func (c *connection) receive(onRequest func(Command)) {
	defer close(c.broken)
	defer c.Close()
	reader := bufio.NewReader(c)
	for {
		command, err := decode(reader)
		if err != nil {
			return
		}
		if command.Flag&responseFlag == 0 {
			if onRequest != nil {
				onRequest(command)
			}
			continue
		}
		if answer, ok := c.waiting.LoadAndDelete(command.Opaque); ok {
			answer.(chan Command) <- command
		}
	}
}

func encode(command Command) []byte {
	header := JSON(struct {
		Command
		Language string `json:"language"`
		Version  int    `json:"version"`
	}{command, "GO", 479})
	frame := make([]byte, 0, 8+len(header)+len(command.Body))
	frame = binary.BigEndian.AppendUint32(frame, uint32(4+len(header)+len(command.Body)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(header)))
	return append(append(frame, header...), command.Body...)
}

func decode(reader io.Reader) (command Command, err error) {
	var lengths struct{ Frame, Header uint32 }
	if err := binary.Read(reader, binary.BigEndian, &lengths); err != nil {
		return command, err
	}
	if lengths.Frame > maxFrameBytes || uint64(lengths.Header)+4 > uint64(lengths.Frame) {
		return command, fmt.Errorf("impossible lengths %+v", lengths)
	}
	frame := make([]byte, lengths.Frame-4)
	if _, err := io.ReadFull(reader, frame); err != nil {
		return command, err
	}
	command.Body = frame[lengths.Header:]
	err = json.Unmarshal(frame[:lengths.Header], &command)
	return command, err
}

// JSON encodes a value that is known to have a JSON form.
func JSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

package wire

import (
	"encoding/binary"
	"hash/crc32"
	"strconv"
	"strings"
	"time"
)

const (
	recordMagic = 0xDAA320A7
	// The fields before the body, with IPv4 hosts and without the body's length.
	recordHeadBytes = 84
)

var bigEndian = binary.BigEndian

// Record is a stored message. If it is not Intact, only Raw can be trusted.
type Record struct {
	Raw         []byte
	Intact      bool
	Topic       string
	QueueID     int
	QueueOffset int64
	// Position is the physical offset.
	Position   int64
	Reconsumed int64
	Stored     time.Time
	Body       []byte
	Properties map[string]string
}

// ParseRecords splits the body of a pull response.
func ParseRecords(body []byte) []Record {
	var records []Record
	for len(body) > 0 {
		size := len(body)
		if size >= recordHeadBytes {
			size = min(size, max(recordHeadBytes, int(bigEndian.Uint32(body))))
		}
		records = append(records, parseRecord(body[:size]))
		body = body[size:]
	}
	return records
}

func parseRecord(raw []byte) Record {
	record := Record{Raw: raw}
	if len(raw) < recordHeadBytes || bigEndian.Uint32(raw[4:]) != recordMagic {
		return record
	}
	rest, whole := raw[recordHeadBytes:], true
	prefixed := func(width int) (field []byte) {
		length := 0
		for _, digit := range rest[:min(width, len(rest))] {
			length = length<<8 | int(digit)
		}
		if whole = whole && width+length <= len(rest); whole {
			field, rest = rest[width:width+length], rest[width+length:]
		}
		return field
	}
	record.QueueID = int(bigEndian.Uint32(raw[12:]))
	record.QueueOffset = int64(bigEndian.Uint64(raw[20:]))
	record.Position = int64(bigEndian.Uint64(raw[28:]))
	record.Reconsumed = int64(bigEndian.Uint32(raw[72:]))
	record.Stored = time.UnixMilli(int64(bigEndian.Uint64(raw[56:])))
	record.Body = prefixed(4)
	record.Topic = string(prefixed(1))
	record.Properties = map[string]string{}
	for _, property := range strings.Split(string(prefixed(2)), "\x02") {
		name, value, _ := strings.Cut(property, "\x01")
		record.Properties[name] = value
	}
	bodySum := crc32.ChecksumIEEE(record.Body) & 0x7FFFFFFF
	record.Intact = whole && len(rest) == 0 && bodySum == bigEndian.Uint32(raw[8:])
	return record
}

// PositionIn returns the physical offset with which an offset id ends, or -1.
func PositionIn(offsetID string) int64 {
	position, err := strconv.ParseInt(offsetID[max(0, len(offsetID)-16):], 16, 64)
	if err != nil {
		return -1
	}
	return position
}

// Property encodes one entry of a property list.
func Property(name, value string) string {
	return name + "\x01" + value + "\x02"
}

// AppendBatchItem adds a message to the body of a batch send.
func AppendBatchItem(batch, body []byte, properties string) []byte {
	batch = bigEndian.AppendUint32(batch, uint32(22+len(body)+len(properties)))
	batch = append(batch, make([]byte, 12)...) // Magic, checksum and flag.
	batch = append(bigEndian.AppendUint32(batch, uint32(len(body))), body...)
	return append(bigEndian.AppendUint16(batch, uint16(len(properties))), properties...)
}

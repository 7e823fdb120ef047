package workload

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"strings"

	"keelmq/jepsen/history"
	"keelmq/jepsen/wire"
)

// BodyMarker begins every body: marker | id 8 | filling | CRC 4.
const BodyMarker = "<chaos>"

const (
	minBodyBytes = len(BodyMarker) + 12
	maxBodyBytes = 4 << 20
	idProperty   = "KEYS"
)

type queue struct {
	topic string
	id    int
}

func (q queue) String() string {
	return q.topic + "/" + strconv.Itoa(q.id)
}

func (q queue) fields() wire.Fields {
	return wire.Fields{"topic": q.topic, "queueId": strconv.Itoa(q.id)}
}

func queuesOf(topic string) []queue {
	return []queue{{topic, 0}, {topic, 1}, {topic, 2}, {topic, 3}}
}

// bodySize is mostly small, so that the rare body of the greatest size does not fill the disk.
func bodySize(random *rand.Rand) int {
	switch draw := random.IntN(5000); {
	case draw == 0:
		return maxBodyBytes
	case draw < 25:
		return minBodyBytes + random.IntN(64<<10)
	default:
		return minBodyBytes + random.IntN(500)
	}
}

func body(id int64, size int) []byte {
	content := binary.BigEndian.AppendUint64(append(make([]byte, 0, size), BodyMarker...), uint64(id))
	for len(content) < size-4 {
		content = append(content, byte(int(id)+len(content)))
	}
	return binary.BigEndian.AppendUint32(content, crc32.ChecksumIEEE(content))
}

// label is the property that repeats a message's id.
func label(id int64) string {
	return wire.Property(idProperty, fmt.Sprint(id))
}

func uniqueKey(id int64) string {
	return fmt.Sprintf("%032X", id)
}

// identify returns the id in a body, and whether the body and its property are as sent.
func identify(content []byte, property string) (int64, bool) {
	if len(content) < minBodyBytes {
		return 0, false
	}
	id, end := int64(binary.BigEndian.Uint64(content[len(BodyMarker):])), len(content)-4
	return id, crc32.ChecksumIEEE(content[:end]) == binary.BigEndian.Uint32(content[end:]) && property == fmt.Sprint(id)
}

func received(from queue, record wire.Record) history.Message {
	id, intact := identify(record.Body, record.Properties[idProperty])
	message := history.Message{
		Offset:  record.QueueOffset,
		ID:      id,
		Sum:     crc32.ChecksumIEEE(record.Raw),
		Damaged: !intact || !record.Intact || from != queue{record.Topic, record.QueueID},
	}
	if from == retryQueue || strings.HasPrefix(from.topic, "%DLQ%") || from == abandonedQueue {
		message.Copy = &history.Copy{
			Position:       record.Position,
			Reconsumed:     record.Reconsumed,
			OriginTopic:    record.Properties["RETRY_TOPIC"],
			OriginPosition: wire.PositionIn(record.Properties["ORIGIN_MESSAGE_ID"]),
		}
	}
	return message
}

package nemesis

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"keelmq/jepsen/workload"
)

const (
	segmentHeaderBytes = 64
	// refusalTime is how long a node may be `joining` before it counts as waiting to be replaced.
	refusalTime = 3 * time.Second
)

// files returns the node's files that match a pattern and are not empty, in order of name.
func files(of node, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(of.Store, pattern))
	return slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || info.Size() == 0
	})
}

// dataLength leaves out the zeros with which a file may have been prepared.
func dataLength(content []byte) int {
	return len(bytes.TrimRight(content, "\x00"))
}

// segments returns the files of the log that hold entries, oldest first.
func segments(of node) []string {
	return slices.DeleteFunc(files(of, "commitlog/*.log"), func(path string) bool {
		content, _ := os.ReadFile(path)
		return dataLength(content) <= segmentHeaderBytes
	})
}

// overwrite changes a file in place, and durably, as a failing device would.
func overwrite(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt(content, 0)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Sync())
}

// damage harms a file of a stopped node in one of several ways.
func (t *turn) damage(victim node, path string) {
	t.do(func() error {
		original, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		content, name := slices.Clone(original), path[len(victim.Store)+1:]
		at := t.random.IntN(max(1, dataLength(content)))
		block := content[at:min(at+4096, len(content))]
		switch t.random.IntN(5) {
		case 0:
			t.note("flip a bit at %d of %s", at, name)
			content[at] ^= 1 << t.random.IntN(8)
		case 1:
			t.note("zero %d bytes at %d of %s", len(block), at, name)
			clear(block)
		case 2:
			other := t.random.IntN(1 + min(dataLength(content), len(content)-len(block)))
			t.note("swap %d bytes at %d and %d of %s", len(block), at, other, name)
			copy(block, original[other:])
			copy(content[other:], original[at:at+len(block)])
		case 3:
			t.note("cut %s to %d bytes", name, at)
			content = content[:at]
		default:
			t.note("delete %s", name)
			t.fault.Bit = true
			return os.Remove(path)
		}
		t.fault.Bit = t.fault.Bit || !bytes.Equal(content, original)
		return overwrite(path, content)
	})
}

// startOrReplace starts a node whose damage may be beyond safe repair. If it then exits or keeps
// waiting, it must have named a file, and it is wiped and replaced as the manual says.
func (t *turn) startOrReplace(victim node) {
	victim.MayExit.Store(true)
	exits, logged := victim.Exits.Load(), victim.WatchLog()
	t.start(victim)
	serving := func() bool {
		status, err := victim.Status()
		return err == nil && status.Role != "joining"
	}
	since := time.Now()
	t.await(fmt.Sprint(victim, " to serve, or to say which file keeps it from serving"), func() bool {
		refuses := victim.Exits.Load() > exits || time.Since(since) > refusalTime
		return serving() || refuses && logged(victim.Store)
	})
	if !serving() {
		t.note("%v refuses to serve", victim)
		t.wipe(victim)
		t.replace(victim)
	}
}

func corruptLog(t *turn) {
	victim := t.one()
	stale := map[string][]byte{}
	if paths := segments(victim); len(paths) > 0 && t.chance(6) {
		stale[paths[len(paths)-1]], _ = os.ReadFile(paths[len(paths)-1])
		t.hold(300, 1000)
	}
	t.kill(victim)
	paths := segments(victim)
	if len(paths) == 0 {
		return
	}
	// Only the end of the log can hold entries that no peer has.
	atEnd := true
	if len(stale) == 0 {
		index := pick(t, 0, t.random.IntN(len(paths)), len(paths)-1)
		atEnd = index >= len(paths)-2
		t.damage(victim, paths[index])
	}
	for path, content := range stale {
		t.note("restore an old copy of %s", filepath.Base(path))
		t.do(func() error { return overwrite(path, content) })
		t.fault.Bit = true
	}
	if atEnd {
		t.startOrReplace(victim)
	}
	t.audit(victim)
}

func corruptDerived(t *turn) {
	victim := t.one()
	t.kill(victim)
	for _, pattern := range []string{"commitlog/*.idx", "state/*.ckpt", "state/*.anchor", "queue/*/*/*.slots", "marks"} {
		if paths := files(victim, pattern); len(paths) > 0 && !t.chance(3) {
			t.damage(victim, pick(t, paths...))
		}
	}
	t.audit(victim)
}

func corruptIdentity(t *turn) {
	victim := t.one()
	t.kill(victim)
	var paths []string
	for _, name := range []string{"manifest", "vote", "start", "peers", "state/base"} {
		paths = append(paths, files(victim, name)...)
	}
	t.damage(victim, pick(t, paths...))
	t.startOrReplace(victim)
}

func bitRot(t *turn) {
	victim := t.one()
	t.within(t.Patience, func() bool { return len(segments(victim)) > 2 })
	// After a restart, the node has to go to its disk for what it had in memory.
	t.kill(victim)
	t.start(victim)
	t.awaitCatchUp(t.nodes)
	paths := segments(victim)
	flipped := 0
	for _, path := range paths[:max(0, len(paths)-1)] {
		// The oldest is the least likely to be in memory still.
		if path == paths[0] || t.chance(4) {
			t.do(func() error {
				done, err := t.flipInBody(path)
				if done {
					flipped++
				}
				return err
			})
		}
	}
	t.note("flip a bit in %d messages", flipped)
	t.fault.Bit = flipped > 0
	t.readAll(victim)
}

// flipInBody flips a bit of one message. Retention may have removed the segment by now.
func (t *turn) flipInBody(path string) (bool, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	content, _ := os.ReadFile(path)
	from := t.random.IntN(1 + dataLength(content)/2)
	at := bytes.Index(content[from:], []byte(workload.BodyMarker))
	if at < 0 {
		return false, nil
	}
	at += from
	_, err = file.WriteAt([]byte{content[at] ^ 1<<t.random.IntN(8)}, int64(at))
	return true, err
}

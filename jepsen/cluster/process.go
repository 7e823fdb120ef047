package cluster

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// process is a child that cannot outlive the suite.
type process struct {
	*os.Process
	ended chan struct{}
	// state is set before ended is closed.
	state *os.ProcessState
}

func spawn(logPath string, env []string, program string, args ...string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = log, log
	// A group of its own keeps Ctrl-C away from it, so that the suite decides how it ends.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	child := &process{Process: cmd.Process, ended: make(chan struct{})}
	go func() {
		cmd.Wait()
		child.state = cmd.ProcessState
		close(child.ended)
	}()
	return child, nil
}

func (p *process) alive() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) end(signal syscall.Signal) {
	if p != nil {
		p.Signal(signal)
		<-p.ended
	}
}

// grep returns the lines of a log that contain text, from a byte position on.
func grep(path string, from int64, text string) (lines []string) {
	log, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer log.Close()
	log.Seek(from, io.SeekStart)
	for reader := bufio.NewReader(log); err == nil; {
		var line string
		if line, err = reader.ReadString('\n'); line != "" && strings.Contains(line, text) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

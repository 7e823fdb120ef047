package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	imageBytes  = 256 << 20
	freezeIoctl = 0xC0045877
	thawIoctl   = 0xC0045878
)

// Disk is an ext4 image on a loop device. The image holds what a real device would:
// only the blocks that the file system has sent down.
type Disk struct {
	image, mountPoint string
	mounted           bool
	// frozen is the descriptor through which the file system was frozen.
	frozen *os.File
}

func command(name string, args ...string) error {
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, output)
	}
	return nil
}

// ProbeDisks returns why this process cannot have loop-mounted disks, or nil.
func ProbeDisks() error {
	if os.Geteuid() != 0 {
		return errors.New("needs root")
	}
	dir, err := os.MkdirTemp("", "keelmq-disk-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	disk, err := newDisk(filepath.Join(dir, "image"), filepath.Join(dir, "mount"))
	if err != nil {
		return fmt.Errorf("needs loop devices and mkfs.ext4: %w", err)
	}
	return disk.close()
}

func newDisk(image, mountPoint string) (*Disk, error) {
	disk := &Disk{image: image, mountPoint: mountPoint}
	if err := os.MkdirAll(mountPoint, 0o755); err != nil {
		return nil, err
	}
	err := command("mkfs.ext4", "-q", "-m", "0", "-b", "4096",
		"-E", "lazy_itable_init=0,lazy_journal_init=0", image, fmt.Sprint(imageBytes>>10, "k"))
	if err != nil {
		return nil, err
	}
	return disk, disk.mount()
}

// mount leaves the loop device to detach itself on unmounting. The options keep ext4 from
// saving, of its own accord, what the broker forgot to sync.
func (d *Disk) mount() error {
	err := command("mount", "-o", "loop,noatime,commit=600,noauto_da_alloc", d.image, d.mountPoint)
	d.mounted = err == nil
	return err
}

func (d *Disk) close() error {
	if err := d.Thaw(); err != nil || !d.mounted {
		return err
	}
	d.mounted = false
	// A child that is being started holds copies of our descriptors for a moment.
	return syscall.Unmount(d.mountPoint, syscall.MNT_DETACH)
}

// CutPower drops every write that has not reached the device, by moving to a copy of the
// image taken while it is mounted. The node must be dead. It returns whether an unsynced
// file of its own was lost, as proof.
func (d *Disk) CutPower() (bool, error) {
	canary, copied := filepath.Join(d.mountPoint, "canary"), d.image+".copy"
	if err := os.WriteFile(canary, []byte("unsynced"), 0o644); err != nil {
		return false, err
	}
	if err := d.copyImage(copied); err != nil {
		return false, err
	}
	if err := errors.Join(d.close(), os.Rename(copied, d.image)); err != nil {
		return false, err
	}
	if err := d.mount(); err != nil {
		return false, err
	}
	survived, _ := os.ReadFile(canary)
	return len(survived) == 0, os.RemoveAll(canary)
}

// copyImage starts over if the kernel wrote meanwhile: no power cut leaves such a mixture.
func (d *Disk) copyImage(to string) error {
	for range 20 {
		before, err := os.Stat(d.image)
		if err != nil {
			return err
		}
		if err := command("cp", "--sparse=always", d.image, to); err != nil {
			return err
		}
		if after, err := os.Stat(d.image); err != nil || after.ModTime().Equal(before.ModTime()) {
			return err
		}
	}
	return fmt.Errorf("%s keeps changing although its node is dead", d.image)
}

// open returns the root of the file system, having checked on that very descriptor that it
// lies on our image. On an unmounted folder, a freeze or a fill would hit the host's disk.
func (d *Disk) open() (*os.File, error) {
	root, err := os.Open(d.mountPoint)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err = unix.Fstat(int(root.Fd()), &stat); err == nil {
		device := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
		backing, _ := os.ReadFile(device + "/loop/backing_file")
		if strings.TrimSuffix(string(backing), "\n") == d.image {
			return root, nil
		}
		err = fmt.Errorf("%s is not on the loop device of %s", d.mountPoint, d.image)
	}
	root.Close()
	return nil, err
}

// Freeze makes every write hang until Thaw.
func (d *Disk) Freeze() error {
	root, err := d.open()
	if err != nil {
		return err
	}
	if err := unix.IoctlSetInt(int(root.Fd()), freezeIoctl, 0); err != nil {
		root.Close()
		return fmt.Errorf("freezing %s: %w", d.mountPoint, err)
	}
	d.frozen = root
	return nil
}

func (d *Disk) Thaw() error {
	root := d.frozen
	if root == nil {
		return nil
	}
	d.frozen = nil
	defer root.Close()
	return unix.IoctlSetInt(int(root.Fd()), thawIoctl, 0)
}

// Fill takes up space until only the given share of the disk is free.
func (d *Disk) Fill(freeShare float64) error {
	root, err := d.open()
	if err != nil {
		return err
	}
	defer root.Close()
	var space unix.Statfs_t
	if err := unix.Fstatfs(int(root.Fd()), &space); err != nil {
		return err
	}
	ballast, err := unix.Openat(int(root.Fd()), "ballast", unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	defer unix.Close(ballast)
	end, err := unix.Seek(ballast, 0, io.SeekEnd)
	if err != nil {
		return err
	}
	blocks := int64(space.Bavail) - int64(freeShare*float64(space.Blocks))
	err = unix.Fallocate(ballast, 0, end, max(blocks, 1)*int64(space.Bsize))
	if errors.Is(err, unix.ENOSPC) {
		return nil
	}
	return err
}

// heal undoes Freeze and Fill, durably, lest a power cut bring the ballast back.
func (d *Disk) heal() error {
	if err := d.Thaw(); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(d.mountPoint, "ballast")); err != nil {
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		return err
	}
	return syncPath(d.mountPoint)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

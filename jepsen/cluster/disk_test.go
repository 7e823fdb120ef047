package cluster

import (
	"path/filepath"
	"testing"
)

// Freeze and Fill reach a file system only through open.
func TestAnUnmountedFolderIsNotTakenForTheDisk(t *testing.T) {
	dir := t.TempDir()
	disk := Disk{image: filepath.Join(dir, "image"), mountPoint: dir}
	if root, err := disk.open(); err == nil {
		root.Close()
		t.Error("a folder on the host's file system was accepted")
	}
}

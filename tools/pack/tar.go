package main

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// contents maps a name in an archive to the file that it is read from.
type contents map[string]string

// addTree adds a file, or all under a folder.
func (c contents) addTree(name, source string) error {
	return filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		below, err := filepath.Rel(source, file)
		c[path.Join(name, filepath.ToSlash(below))] = file
		return err
	})
}

// tar gives everything to root, readable by all, whatever the builder's user and umask.
func (c contents) tar(modified time.Time) ([]byte, error) {
	folders := contents{}
	for name := range c {
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			folders[folder+"/"] = ""
		}
	}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755, ModTime: modified}); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c)) {
		content, err := os.ReadFile(c[name])
		if err != nil {
			return nil, err
		}
		header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(content)), ModTime: modified}
		if slices.Contains(programs, path.Base(name)) {
			header.Mode = 0o755
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}

package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	authorityName = "ca"

	publicMode = 0o644
	secretMode = 0o600
)

const credentialsFile = `# Credentials of %[1]s. The paths count from this file's folder.
tls-ca = ca.crt
tls-cert = user-%[1]s.crt
tls-key = user-%[1]s.key
`

// Order lists the certificates to make.
type Order struct {
	Brokers  map[int32][]string // hosts by id
	Users    []string
	Validity time.Duration // cut short where the authority expires first
}

// File is one that Issue wrote.
type File struct {
	Path    string
	Expires time.Time // of a certificate; otherwise zero

	content []byte
	mode    fs.FileMode
}

// Issue writes the ordered certificates into dir, signed by the authority that
// is there or else by a new one. It replaces no file, and on failure leaves none.
func Issue(dir string, order Order) ([]File, error) {
	now := time.Now()
	authority, files, err := authorityIn(dir, now)
	if err != nil {
		return nil, err
	}
	add := func(name string, template *x509.Certificate) error {
		template.NotBefore, template.NotAfter = now.Add(-backdating), now.Add(min(order.Validity, authority.Leaf.NotAfter.Sub(now)))
		pair, err := pairFiles(filepath.Join(dir, name), template, authority)
		files = append(files, pair...)
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(order.Brokers)) {
		template, err := brokerTemplate(id, order.Brokers[id])
		if err == nil {
			err = add(fmt.Sprintf("broker-%d", id), template)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, user := range slices.Compact(slices.Sorted(slices.Values(order.Users))) {
		template, err := userTemplate(user)
		if err == nil {
			err = add("user-"+user, template)
		}
		if err != nil {
			return nil, err
		}
		// One that is left from before a renewal still fits, and may have been added to.
		if path := filepath.Join(dir, "user-"+user+".conf"); !exists(path) {
			files = append(files, File{Path: path, content: fmt.Appendf(nil, credentialsFile, user), mode: secretMode})
		}
	}
	return files, writeAll(dir, files)
}

// authorityIn reads the authority in dir, or makes one and returns its files.
func authorityIn(dir string, now time.Time) (*tls.Certificate, []File, error) {
	stem := filepath.Join(dir, authorityName)
	if exists(stem+".crt") || exists(stem+".key") {
		authority, err := readPair(stem+".crt", stem+".key")
		if err != nil {
			return nil, nil, fmt.Errorf("cannot sign with the authority in %s: %w", dir, err)
		}
		if !authority.Leaf.IsCA {
			return nil, nil, fmt.Errorf("%s.crt is not an authority's certificate", stem)
		}
		return authority, nil, nil
	}
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		if filepath.Ext(other.Name()) == ".crt" {
			return nil, nil, fmt.Errorf("%s has %s but no authority: put ca.crt and ca.key back, or use a new folder", dir, other.Name())
		}
	}
	files, err := pairFiles(stem, authorityTemplate(now), nil)
	if err != nil {
		return nil, nil, err
	}
	authority, err := tls.X509KeyPair(files[0].content, files[1].content)
	return &authority, files, err
}

func pairFiles(stem string, template *x509.Certificate, authority *tls.Certificate) ([]File, error) {
	cert, key, err := sign(template, authority)
	return []File{
		{Path: stem + ".crt", Expires: template.NotAfter, content: cert, mode: publicMode},
		{Path: stem + ".key", content: key, mode: secretMode},
	}, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func writeAll(dir string, files []File) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for i, f := range files {
		err := WriteNew(f.Path, f.content, f.mode)
		if err == nil {
			continue
		}
		if errors.Is(err, fs.ErrExist) {
			err = fmt.Errorf("%s exists, so nothing is written; to renew a certificate, move it and its key away first", f.Path)
		}
		for _, written := range files[:i] {
			err = errors.Join(err, os.Remove(written.Path))
		}
		return err
	}
	return nil
}

// WriteNew writes and syncs a file that must not exist. On failure it leaves none.
func WriteNew(path string, content []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		os.Remove(path)
	}
	return err
}

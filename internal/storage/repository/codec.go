package repository

import (
	"crypto/aes"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/format"
	"github.com/kopia/kopia/repo/hashing"
)

// kopia's hash and cipher take buffer types from one of its internal packages. These two functions
// make such values by inference, which spares the copies of its object reader and writer.

func newInput[In any](func([]byte, In) []byte) (in In) { return in }

func newOutput[In, Out any](func(In, []byte, *Out) error) *Out { return new(Out) }

// codec applies the repository's hash and cipher, both kopia's, to bytes that we fetch and store ourselves.
type codec struct {
	format *format.Manager
	// ciphering bounds the use of kopia's scratch buffers to the number that it recycles.
	ciphering chan struct{}
}

func newCodec(f *format.Manager) *codec {
	return &codec{format: f, ciphering: make(chan struct{}, runtime.NumCPU())}
}

// hash returns the keyed hash that names data.
func (c *codec) hash(data []byte) []byte {
	hash := c.format.HashFunc()
	in := newInput(hash)
	in.Slices = [][]byte{data}
	return hash(make([]byte, 0, hashing.MaxHashSize), in)
}

// chunkerKey is derived from the master key, unless that carries the one of the repository that it was copied from.
func (c *codec) chunkerKey() ([]byte, error) {
	master := c.format.GetMasterKey()
	if len(master) == 2*keyBytes {
		return master[keyBytes:], nil
	}
	return hkdf.Key(sha256.New, master, c.format.UniqueID(), "cofferdam chunker", keyBytes)
}

// contextOf returns the part of a hash to which the cipher binds a ciphertext.
func contextOf(hash []byte) []byte { return hash[len(hash)-aes.BlockSize:] }

func (c *codec) chunkID(prefix content.IDPrefix, data []byte) (content.ID, error) {
	return content.IDFromHash(prefix, c.hash(data))
}

func (c *codec) seal(plain, hash []byte) ([]byte, error) { return c.appendSealed(nil, plain, hash) }

// appendSealed encrypts plain, which may lie in the spare capacity of buf.
func (c *codec) appendSealed(buf, plain, hash []byte) ([]byte, error) {
	c.ciphering <- struct{}{}
	defer func() { <-c.ciphering }()
	cipher := c.format.Encryptor()
	in, out := newInput(c.format.HashFunc()), newOutput(cipher.Encrypt)
	defer out.Close()
	in.Slices = [][]byte{plain}
	if err := cipher.Encrypt(in, contextOf(hash), out); err != nil {
		return nil, err
	}
	return out.Bytes().AppendToSlice(slices.Grow(buf, out.Length())), nil
}

// encode returns a chunk as it is stored, in buf, and its compression. That is none if header's would not make it smaller.
func (c *codec) encode(buf, data []byte, id content.ID, header compression.HeaderID) (_ []byte, _ compression.HeaderID, err error) {
	if header != content.NoCompression {
		if buf, err = compress(buf, data, header); err != nil {
			return nil, 0, err
		}
		if len(buf) < len(data) {
			data = buf
		} else {
			header = content.NoCompression
		}
	}
	buf, err = c.appendSealed(buf[:0], data, id.Hash())
	return buf, header, err
}

// open authenticates and decrypts sealed into buf.
func (c *codec) open(buf, sealed, hash []byte) ([]byte, error) {
	c.ciphering <- struct{}{}
	defer func() { <-c.ciphering }()
	cipher := c.format.Encryptor()
	in, out := newInput(c.format.HashFunc()), newOutput(cipher.Decrypt)
	defer out.Close()
	in.Slices = [][]byte{sealed}
	if err := cipher.Decrypt(in, contextOf(hash), out); err != nil {
		return nil, err
	}
	return out.Bytes().AppendToSlice(buf[:0]), nil
}

// hashIn returns the hash in which a blob's name ends.
func hashIn(name string) ([]byte, error) {
	hash, err := hex.DecodeString(name[strings.LastIndexByte(name, '_')+1:])
	if err != nil || len(hash) < aes.BlockSize {
		return nil, errors.New("its name does not end in a hash")
	}
	return hash, nil
}

// sealNamed encrypts a blob, and names it after what it holds.
func (c *codec) sealNamed(prefix string, text []byte) (namedBlob, error) {
	hash := c.hash(text)
	sealed, err := c.seal(text, hash)
	return namedBlob{prefix + hex.EncodeToString(hash), sealed}, err
}

// openNamed opens a blob that is named after what it holds.
func (c *codec) openNamed(name string, sealed []byte) ([]byte, error) {
	hash, err := hashIn(name)
	if err != nil {
		return nil, err
	}
	return c.open(nil, sealed, hash)
}

// decode returns the data of a chunk. It overwrites sealed, and uses it or scratch for the result.
func (c *codec) decode(p *placement, sealed []byte, scratch *[]byte) ([]byte, error) {
	data, err := c.open(sealed, sealed, p.id.Hash())
	if err == nil && p.compression != content.NoCompression {
		data, err = decompress(slices.Grow((*scratch)[:0], int(p.size)+decoderSlack), data, p.compression)
		*scratch = data
	}
	if err == nil && len(data) != int(p.size) {
		err = fmt.Errorf("it has %d bytes instead of %d", len(data), p.size)
	}
	if err != nil {
		return nil, corruptf("chunk %s at byte %d of pack %s: %w", p.id, p.offset, p.pack, err)
	}
	return data, nil
}

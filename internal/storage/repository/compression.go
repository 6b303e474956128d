package repository

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// DefaultCompression is used when Transfer.Compression is empty.
const DefaultCompression = "zstd-fastest"

// metadataCompression is for directories and lists of chunks, whatever the setting for data.
const metadataCompression = compression.HeaderZstdFastest

var compressions = []struct {
	name   string
	header compression.HeaderID
}{
	{"none", content.NoCompression},
	{"s2", compression.ByName["s2-default"].HeaderID()},
	{DefaultCompression, compression.HeaderZstdFastest},
	{"zstd", compression.HeaderZstdDefault},
	{"zstd-better", compression.HeaderZstdBetterCompression},
}

// Compressions lists the values of Transfer.Compression, from fastest to smallest.
func Compressions() []string {
	names := make([]string, len(compressions))
	for i, c := range compressions {
		names[i] = c.name
	}
	return names
}

func parseCompression(name string) (compression.HeaderID, error) {
	for _, c := range compressions {
		if strings.EqualFold(c.name, cmp.Or(strings.TrimSpace(name), DefaultCompression)) {
			return c.header, nil
		}
	}
	return 0, badinput.Errorf("unknown compression %q: use one of %s", name, strings.Join(Compressions(), ", "))
}

// looksRandom reports whether samples from all over data are as varied as compressed or
// encrypted bytes, so that compressing it would only cost time.
func looksRandom(data []byte) bool {
	const (
		sampleSize = 256
		// A random sample has 162 distinct values, give or take 5. Text has under 100.
		leastDistinct = 136
	)
	if len(data) < 4*sampleSize {
		return false
	}
	// An odd stride keeps the samples from all falling on the same part of fixed-size pages.
	stride := min(len(data)/4, 16<<10) - 1 | 1
	for start := 0; start+sampleSize <= len(data); start += stride {
		var seen [4]uint64
		for _, b := range data[start : start+sampleSize] {
			seen[b>>6] |= 1 << (b & 63)
		}
		distinct := 0
		for _, word := range seen {
			distinct += bits.OnesCount64(word)
		}
		if distinct < leastDistinct {
			return false
		}
	}
	return true
}

const (
	compressionHeaderSize = 4
	// decoderSlack lets zstd copy in wide strides up to the end of a chunk.
	decoderSlack = 64
)

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	// The cipher has already vouched for the bytes.
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.IgnoreChecksum(true), zstd.WithDecodeAllCapLimit(true))
})

// cappedBuffer does not grow.
type cappedBuffer []byte

func (b *cappedBuffer) Write(data []byte) (int, error) {
	if len(data) > cap(*b)-len(*b) {
		return 0, zstd.ErrDecoderSizeExceeded
	}
	*b = append(*b, data...)
	return len(data), nil
}

// decompress refuses what does not fit in buf, as another program's chunk may unpack to any size.
func decompress(buf, data []byte, header compression.HeaderID) ([]byte, error) {
	switch header {
	case compression.HeaderZstdFastest, compression.HeaderZstdDefault, compression.HeaderZstdBetterCompression:
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		return decoder.DecodeAll(data[min(compressionHeaderSize, len(data)):], buf)
	default:
		out := cappedBuffer(buf)
		err := compression.DecompressByHeader(&out, bytes.NewReader(data))
		return out, err
	}
}

// zstdEncoders take whole chunks, which needs less time and memory than the streams of kopia's compressors.
// They are the only encoders that writing uses.
var zstdEncoders = map[compression.HeaderID]func() (*zstd.Encoder, error){
	compression.HeaderZstdFastest:           zstdEncoder(zstd.SpeedFastest, 1<<20),
	compression.HeaderZstdDefault:           zstdEncoder(zstd.SpeedDefault, 2<<20),
	compression.HeaderZstdBetterCompression: zstdEncoder(zstd.SpeedBetterCompression, 4<<20),
}

func zstdEncoder(level zstd.EncoderLevel, window int) func() (*zstd.Encoder, error) {
	return sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true), zstd.WithWindowSize(window))
	})
}

func compress(buf, data []byte, header compression.HeaderID) ([]byte, error) {
	if open, isZstd := zstdEncoders[header]; isZstd {
		encoder, err := open()
		if err != nil {
			return nil, err
		}
		return encoder.EncodeAll(data, binary.BigEndian.AppendUint32(buf, uint32(header))), nil
	}
	compressor, known := compression.ByHeaderID[header]
	if !known {
		return nil, fmt.Errorf("unknown compression %#x", header)
	}
	out := bytes.NewBuffer(buf)
	err := compressor.Compress(out, bytes.NewReader(data))
	return out.Bytes(), err
}

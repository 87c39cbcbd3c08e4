package journal

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
)

const (
	formatVersion  = 1
	maxRecordBytes = 16 << 20
	firstWrite     = 80 // a header and a canary fit in this, so a longer run of zeros was once a life
	recordMark     = `{"crc":"`
	bodyOffset     = len(`{"crc":"01234567",`)
	restore        = "the file was left untouched; restore it from a copy, or cut it before this line"
)

var headerPattern = regexp.MustCompile(`^\{\s*"format":\s*"lanewright-(\w+)",\s*"version":\s*(\d{1,9})\b`)

// A logFile is an append-only file of checksummed JSON records, with one writer.
type logFile struct {
	path, kind string
	place      string // the absolute path, since the working directory may change
	readOnly   bool
	file       *os.File // nil once closed
	size       int64    // of the sound part
	checksum   uint32
	missing    []byte // what the file needs before its next record
	torn       []byte
}

// openLog locks the file and replays it. Nothing is written before start.
func openLog(path, kind string, readOnly bool, apply func(record) error) (*logFile, error) {
	l := &logFile{path: path, kind: kind, readOnly: readOnly}
	l.missing = append(l.header(), '\n')
	err := l.open()
	if err == nil {
		err = l.replay(apply)
	}
	if err != nil || readOnly {
		l.close()
	}
	if err != nil {
		return nil, l.failed("open", err)
	}
	return l, nil
}

func (l *logFile) header() []byte {
	return fmt.Appendf(nil, `{"format":"lanewright-%s","version":%d}`, l.kind, formatVersion)
}

func (l *logFile) open() (err error) {
	if l.place, err = filepath.Abs(l.path); err != nil {
		return err
	}
	if info, err := os.Stat(l.path); err == nil && !info.Mode().IsRegular() {
		return fail(ErrStore, "%s: not a regular file; give the path of one", l.path)
	}
	if l.readOnly {
		l.file, err = os.Open(l.path)
		return err
	}
	if err := makeFolders(filepath.Dir(l.path)); err != nil {
		return err
	}
	if l.file, err = os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return err
	}
	held, err := lock(l.file)
	if err == nil && !held {
		return fail(ErrStore, "%s: another writer has it open; close that one, or only read", l.path)
	}
	return err
}

func (l *logFile) replay(apply func(record) error) error {
	reader, headed := bufio.NewReaderSize(l.file, 1<<16), false
	// A reader stops at a line with no end, and does not take the rest of it, written since, for a new one.
	for number, ended := 1, true; ended; number++ {
		where := fmt.Sprint(l.path, ":", number)
		raw, err := readLine(reader)
		if len(raw) >= maxRecordBytes+8 {
			return fail(ErrStore, "%s: the line is longer than %d MiB; %s", where, maxRecordBytes>>20, restore)
		}
		if ended = err == nil; !ended && err != io.EOF {
			return err
		}
		line := raw
		if number == 1 {
			line = bytes.TrimPrefix(raw, []byte("\ufeff"))
		}
		switch line = bytes.Trim(line, " \t\r\n"); {
		case len(line) == 0:
			if ended {
				l.size += int64(len(raw))
			}
			continue
		case !headed:
			if header := l.header(); !ended && len(raw) <= firstWrite &&
				bytes.HasPrefix(header[:len(header)-1], bytes.TrimRight(line, "\x00")) {
				l.torn = raw
				return nil
			}
			if err := l.checkHeader(where, line); err != nil {
				return err
			}
			headed = true
		case l.isSound(line):
			r, err := decodeRecord(line)
			if err == nil && r.kind() != "canary" {
				err = apply(r)
			}
			if err != nil {
				return fail(ErrStore, "%s: the record makes no sense here (%.200v); %s", where, err, restore)
			}
		case !bytes.Contains(line[1:], []byte(recordMark)) && (!ended || bytes.IndexByte(line, 0) >= 0 && atEnd(reader)):
			l.torn = raw
			return nil
		default:
			return fail(ErrStore, "%s: the record is damaged or was edited, or follows a gap; %s", where, restore)
		}
		l.size, l.missing = l.size+int64(len(raw)), nil
		if !ended {
			l.missing = []byte("\n")
		}
	}
	return nil
}

func readLine(reader *bufio.Reader) (line []byte, err error) {
	for err = bufio.ErrBufferFull; err == bufio.ErrBufferFull && len(line) < maxRecordBytes+8; {
		var piece []byte
		piece, err = reader.ReadSlice('\n')
		line = append(line, piece...)
	}
	return line, err
}

func atEnd(reader *bufio.Reader) bool {
	_, err := reader.Peek(1)
	return err == io.EOF
}

func (l *logFile) checkHeader(where string, line []byte) error {
	switch match := headerPattern.FindSubmatch(line); {
	case bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff}):
		return fail(ErrStore, "%s: the file was saved as UTF-16; save it as UTF-8", where)
	case match == nil || string(match[1]) != l.kind:
		return fail(ErrStore, "%s: not a Lanewright %s, or its first line was edited; "+
			"the file was left untouched; check the path", where, l.kind)
	case digits(string(match[2])) > formatVersion:
		return fail(ErrStore, "%s: format version %s is newer than %d, which this library reads; "+
			"the file was left untouched; upgrade the library", where, match[2], formatVersion)
	case !bytes.Equal(line, l.header()):
		return fail(ErrStore, "%s: the header is damaged or was edited; the file was left untouched; restore it", where)
	}
	return nil
}

func lineStart(checksum uint32) []byte { return fmt.Appendf(nil, `%s%08x",`, recordMark, checksum) }

func (l *logFile) isSound(line []byte) bool {
	checksum := crc32.Update(l.checksum, crc32.IEEETable, line[min(bodyOffset, len(line)):])
	if !bytes.HasPrefix(line, lineStart(checksum)) {
		return false
	}
	l.checksum = checksum
	return true
}

// start sets a torn record aside, and proves that what is written can be read back.
func (l *logFile) start(logger *slog.Logger) error {
	if l == nil || l.readOnly {
		return nil
	}
	if l.torn != nil {
		if err := appendFile(l.path+".torn", append(bytes.Clone(bytes.TrimRight(l.torn, "\n")), '\n')); err != nil {
			return l.failed("write", err)
		}
		warn(logger, "%s: its end was torn; those %d bytes are now in %[1]s.torn", l.path, len(l.torn))
	}
	return l.failed("write", l.writeCanary())
}

func (l *logFile) writeCanary() error {
	if info, err := l.file.Stat(); err != nil || info.Size() > l.size {
		if err := cmp.Or(err, l.file.Truncate(l.size)); err != nil {
			return err
		}
	}
	start := l.size
	written, err := l.append(canaryRecord{})
	if err := cmp.Or(err, syncFolder(filepath.Dir(l.path))); err != nil {
		return err
	}
	again, err := os.Open(l.path)
	if err != nil {
		return err
	}
	defer again.Close()
	read, err := io.ReadAll(io.NewSectionReader(again, start, int64(len(written)+1)))
	if err == nil && !bytes.Equal(read, written) {
		return fail(ErrStore, "%s: the canary record did not read back; use another disk", l.path)
	}
	return err
}

func (l *logFile) checkWritable() error {
	switch {
	case l == nil:
		return nil
	case l.file != nil:
		return l.checkUnchanged(l.size)
	case l.readOnly:
		return fail(ErrStore, "%s: read-only; open it again to write", l.path)
	}
	return fail(ErrStore, "%s: closed; open it again to write", l.path)
}

// append returns once the records are on the disk. On an error the file is as it was.
func (l *logFile) append(records ...record) ([]byte, error) {
	if err := l.checkWritable(); err != nil {
		return nil, err
	}
	data, checksum := bytes.Clone(l.missing), l.checksum
	for _, r := range records {
		body, err := encodeRecord(r)
		if err != nil {
			return nil, l.failed("write", err)
		}
		if bodyOffset+len(body) > maxRecordBytes {
			return nil, fail(ErrInput, "the record is larger than %d MiB; split it", maxRecordBytes>>20)
		}
		checksum = crc32.Update(checksum, crc32.IEEETable, body)
		data = append(append(append(data, lineStart(checksum)...), body...), '\n')
	}
	if err := l.write(data); err != nil {
		if l.file.Truncate(l.size) != nil {
			l.close() // a record after half a record would read as damage
		}
		return nil, l.failed("write", err)
	}
	l.size, l.checksum, l.missing = l.size+int64(len(data)), checksum, nil
	return data, nil
}

func (l *logFile) write(data []byte) error {
	if err := writeDurably(l.file, data); err != nil {
		return err
	}
	return l.checkUnchanged(l.size + int64(len(data)))
}

// The lock keeps out other writers of this library, but not an editor or a restored copy.
func (l *logFile) checkUnchanged(size int64) error {
	held, heldErr := l.file.Stat()
	found, err := os.Stat(l.place)
	if err = cmp.Or(heldErr, err); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return l.failed("write", err)
	}
	if err != nil || !os.SameFile(held, found) || found.Size() != size {
		return fail(ErrStore, "%s: the file was changed, deleted or replaced while open; open it again", l.path)
	}
	return nil
}

func (l *logFile) failed(verb string, err error) error {
	if err == nil || errors.Is(err, ErrStore) {
		return err
	}
	if cause := new(fs.PathError); errors.As(err, &cause) {
		err = cause.Err
	}
	return fail(ErrStore, "%s: cannot %s (%w); check the path, its permissions and the disk", l.path, verb, err)
}

func (l *logFile) close() error {
	if l == nil || l.file == nil {
		return nil
	}
	err := l.file.Close()
	l.file = nil
	return l.failed("close", err)
}

func warn(logger *slog.Logger, format string, arguments ...any) {
	cmp.Or(logger, slog.Default()).Warn(fmt.Sprintf(format, arguments...))
}

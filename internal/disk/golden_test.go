package disk

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"os"
	"testing"
)

// The golden folder stands for those that users have. If it no longer reads the
// same, the code must change, or the format's version.
var rewriteGolden = flag.Bool("rewrite_golden", false, "write the golden folder anew, for a new format version")

const goldenArchive = "testdata/disk-1.zip"

func TestTheGoldenFolderReadsAsWhenItWasWritten(t *testing.T) {
	sizes := []int{100, Block + 1, 30}
	if *rewriteGolden {
		root := t.TempDir()
		r := open(t, root)
		file, _ := r.store(t, sizes...)
		must(t, r.Drop([]Record{{File: file, Version: 1}}))
		r.close()
		var archive bytes.Buffer
		zipper := zip.NewWriter(&archive)
		must(t, errors.Join(zipper.AddFS(os.DirFS(root)), zipper.Close(), os.WriteFile(goldenArchive, archive.Bytes(), 0o644)))
	}
	root := t.TempDir()
	archive, err := zip.OpenReader(goldenArchive)
	must(t, err)
	must(t, errors.Join(os.CopyFS(root, archive), archive.Close()))
	r := open(t, root)
	records, err := r.Records(Record{}, 10)
	must(t, err)
	if got := r.readable(t, 1, contentsOf(sizes)); got != "nyy" || len(records) != 2 || string(records[0].Key) != "key" {
		t.Fatalf("readable: %s; records: %v", got, records)
	}
}

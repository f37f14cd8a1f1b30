package client_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func startUpload(t *testing.T, c *client.Client, key string, size int64, options client.PutOptions) ([]*client.Upload, error) {
	uploads, errs := c.StartUploads(t.Context(), []client.UploadItem{{Key: key, Size: size}}, options)
	return uploads, errs[0]
}

func writeAt(t *testing.T, c *client.Client, u *client.Upload, offset int64, data []byte) error {
	return c.WriteUploads(t.Context(), []client.UploadWrite{{Upload: u, Slices: [][]byte{data}, Offsets: []int64{offset}}})[0].Err
}

func TestAnUploadShowsNothingOfTheValueThatHadItsSpace(t *testing.T) {
	master := startMaster(t, 0)
	other, c := holder(t, master, mib), storetest.Client(t, client.Config{Engine: forceTCP}, master)
	want(t, other.Put(t.Context(), "secret", value(1, mib)), nil)
	uploads, err := startUpload(t, c, "k", mib, client.PutOptions{})
	want(t, err, nil)

	wanted := make([]byte, mib)
	var writers sync.WaitGroup
	for _, offset := range []int{900_000, 10, 5010, 400_000} {
		copy(wanted[offset:], value(offset, 5000))
		writers.Go(func() {
			if err := writeAt(t, c, uploads[0], int64(offset), value(offset, 5000)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	want(t, writeAt(t, c, uploads[0], mib-1, []byte("ab")), client.ErrInvalid)
	_, err = other.Get(t.Context(), "k")
	want(t, err, client.ErrNotReady)
	_, err = startUpload(t, other, "k", 1, client.PutOptions{})
	want(t, err, client.ErrExists)

	want(t, c.CommitUploads(t.Context(), uploads)[0], nil)
	wantValue(t, other, "k", wanted)
	want(t, writeAt(t, c, uploads[0], 0, []byte("late")), client.ErrInvalid)
	want(t, c.CommitUploads(t.Context(), uploads)[0], client.ErrInvalid)
}

func TestAnAbortedUploadFreesItsKeyAndItsSpace(t *testing.T) {
	c := holder(t, startMaster(t, 0), mib)
	uploads, err := startUpload(t, c, "k", mib, client.PutOptions{})
	want(t, err, nil)
	want(t, c.AbortUploads(t.Context(), uploads), nil)
	_, err = startUpload(t, c, "k", mib, client.PutOptions{})
	want(t, err, nil)
}

func TestAnUploadLastsAsLongAsOneOfItsReplicas(t *testing.T) {
	master := startMaster(t, 0)
	first, second, c := holder(t, master, mib), holder(t, master, mib), holder(t, master, 0)
	both, err := startUpload(t, c, "both", 8, client.PutOptions{Replicas: 2})
	want(t, err, nil)
	one, err := startUpload(t, c, "one", 8, client.PutOptions{PreferredSegments: []string{first.Name()}})
	want(t, err, nil)
	want(t, first.Close(), nil)
	want(t, writeAt(t, c, both[0], 0, []byte("12345678")), nil)
	_ = writeAt(t, c, one[0], 0, []byte("12345678"))
	errs := c.CommitUploads(t.Context(), slices.Concat(both, one))
	want(t, errs[0], nil)
	want(t, errs[1], client.ErrTransfer)
	wantValue(t, second, "both", []byte("12345678"))
}

func TestAnUploadOfAnImpossibleSizeFailsAlone(t *testing.T) {
	c := holder(t, startMaster(t, 0), mib)
	_, errs := c.StartUploads(t.Context(), []client.UploadItem{{Key: "huge", Size: 1 << 60}, {Key: "small", Size: 1}}, client.PutOptions{})
	want(t, errs[0], client.ErrInvalid)
	want(t, errs[1], nil)
}

package client

import "testing"

func TestTheLeastLimitOfTheDiskCounts(t *testing.T) {
	for _, least := range []string{"TOTAL_SIZE_LIMIT_BYTES", "BUCKET_MAX_TOTAL_SIZE", "BUCKET_MAX_PHYSICAL_BYTES"} {
		env := map[string]string{"MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES": "1TB", "MOONCAKE_OFFLOAD_BUCKET_MAX_TOTAL_SIZE": "0",
			"MOONCAKE_OFFLOAD_BUCKET_MAX_PHYSICAL_BYTES": "1GB"}
		env["MOONCAKE_OFFLOAD_"+least] = "134217728"
		var c Config
		if err := c.ReadEnv(func(name string) (string, bool) { return env[name], env[name] != "" }); err != nil || c.DiskLimit != 128<<20 {
			t.Errorf("with %s the limit is %d (%v)", least, c.DiskLimit, err)
		}
	}
}

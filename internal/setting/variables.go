package setting

import (
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// ownVariables are read by some part of this project. See TestEveryVariableThatIsReadIsListed.
var ownVariables = strings.Fields(`
	MC_AUTH_TOKEN MC_AUTH_TOKEN_FILE MC_TLS_CA_FILE MC_TLS_CERT_FILE MC_TLS_KEY_FILE MC_TLS_REQUIRE_CLIENT_CERT MC_TLS_SERVER_NAME
	MC_FORCE_RDMA MC_FORCE_TCP MC_GID_INDEX MC_IB_PORT MC_IB_TC MC_MAX_MR_SIZE MC_MS_AUTO_DISC MC_MS_FILTERS MC_MTU
	MC_CUSTOM_TOPO_JSON MC_IB_PCI_RELAXED_ORDERING MC_IB_SL MC_PKEY_INDEX MC_TE_FILTERS
	MC_GPU_COPY_KERNEL MC_GPU_WAIT_DEFAULT_STREAM
	MC_LOG_LEVEL MC_MAX_RPC_PORT MC_MIN_RPC_PORT MC_RPC_TIMEOUT_MS MC_STALL_TIMEOUT_MS MC_TCP_BIND_ADDRESS MC_TRANSFER_TIMEOUT
	MC_STORE_CHECKSUM MC_STORE_CLIENT_MAX_PORT MC_STORE_CLIENT_MIN_PORT MC_STORE_CLIENT_SETUP_RETRIES
	MC_STORE_HANDOVER_MS MC_STORE_HUGEPAGE_SIZE MC_STORE_SEGMENT_DIR MC_STORE_USE_HUGEPAGE
	MOONCAKE_CLIENT_HTTP_PORT MOONCAKE_CONFIG_PATH MOONCAKE_DEVICE MOONCAKE_ENABLE_CLIENT_HTTP_SERVER MOONCAKE_GLOBAL_SEGMENT_SIZE
	MOONCAKE_LOCAL_BUFFER_SIZE MOONCAKE_LOCAL_HOSTNAME MOONCAKE_MASTER MOONCAKE_PROTOCOL MOONCAKE_TENANT_ID MOONCAKE_TE_META_DATA_SERVER
	MOONCAKE_OFFLOAD_BUCKET_MAX_PHYSICAL_BYTES MOONCAKE_OFFLOAD_BUCKET_MAX_TOTAL_SIZE MOONCAKE_OFFLOAD_ENABLED
	MOONCAKE_OFFLOAD_FILE_STORAGE_PATH MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES MOONCAKE_SNAPSHOT_LOCAL_PATH
	MOONCAKE_BENCH_CHILD MOONCAKE_GO_COMMAND`)

// engineVariables are read by vLLM, SGLang or LMCache.
var engineVariables = strings.Fields(`
	MC_TE_DEVICE MC_TE_PROTOCOL MOONCAKE_CHECK_SERVER MOONCAKE_CLIENT MOONCAKE_EGM_NUMA_NODES MOONCAKE_ENABLE_EGM_STORE_POOL
	MOONCAKE_ENABLE_SSD_OFFLOAD MOONCAKE_HBM_SEGMENT_SIZE MOONCAKE_MASTER_METRICS_PORT MOONCAKE_PREFERRED_SEGMENT
	MOONCAKE_REQUESTER_LOCAL_HOSTNAME MOONCAKE_STANDALONE_STORAGE MOONCAKE_STORAGE_ROOT_DIR`)

// serviceLink matches what Kubernetes gives each pod for a service whose name begins with "mooncake".
var serviceLink = regexp.MustCompile(`^\w+_(SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP)|PORT=(tcp|udp)://)`)

// warnedOf has the names of which this process has warned.
var warnedOf sync.Map

// WarnOfUnread warns, once in a process, of each variable that looks like ours and that nothing reads. The entries are
// as from os.Environ. It never logs a value, which could be a token under a misspelt name.
func WarnOfUnread(log *slog.Logger, environ []string) {
	known := slices.Concat(ownVariables, engineVariables)
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		ours := strings.HasPrefix(name, "MC_") || strings.HasPrefix(name, "MOONCAKE_")
		if !ours || value == "" || slices.Contains(known, name) || serviceLink.MatchString(entry) {
			continue
		}
		if _, before := warnedOf.LoadOrStore(name, true); before {
			continue
		}
		// The name is part of the message, so that the limit on repeated messages hides none.
		message := "ignoring the variable " + name + ", which has no meaning here"
		if nearest := Suggest(name, known); nearest != "" {
			log.Warn(message, "nearest", nearest)
		} else {
			log.Warn(message)
		}
	}
}

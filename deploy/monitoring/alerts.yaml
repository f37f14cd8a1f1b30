# Prometheus rules. Each takes the masters of one job for one pool.
groups:
  - name: mooncake
    rules:
      - alert: MooncakeNoLeader
        expr: sum by (job) (mooncake_raft_leader) < 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No master serves, so every call fails. See the masters' logs."
      - alert: MooncakeNoMaster
        expr: (count(mooncake_raft_leader) or vector(0)) < 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No master answers Prometheus."
      - alert: MooncakeMasterMissing
        expr: max by (job) (mooncake_raft_members) - count by (job) (mooncake_raft_members) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A master of the group is down."
      - alert: MooncakeMasterDiskStalled
        expr: mooncake_raft_disk_stalled > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} fails, or is overloaded."
      - alert: MooncakeNoMemory
        expr: sum by (job) (master_total_capacity_bytes) < 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No holder has mounted memory, so every put fails."
      - alert: MooncakeHolderSilent
        expr: sum by (job) (mooncake_segment_silent) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Holders keep missing heartbeats. The status page names them."
      - alert: MooncakeGetsFail
        expr: sum by (job) (rate(mooncake_gets_total{result="error"}[5m])) / sum by (job) (rate(mooncake_gets_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of gets fail, so a holder or the network does. Run mooncakectl doctor."
      - alert: MooncakePutsRefused
        expr: sum by (job, cause) (rate(mooncake_refusals_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Puts find no space ({{ $labels.cause }}). The pool may be too small for what is leased or pinned."
      - alert: MooncakeSpaceSetAside
        expr: sum by (job) (mooncake_set_aside_bytes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Space waits for a writer to be cut off, so a writer or a holder is frozen."
      - alert: MooncakeRDMAFallsBack
        expr: sum by (job) (rate(mooncake_rdma_fallbacks_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An RDMA port or its network is down, and data goes over TCP."

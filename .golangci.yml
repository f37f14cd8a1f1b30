version: "2"

run:
  timeout: 15m
  build-tags:
    - pebblegozstd
    - rdma
    - gpu
    - deploy
    - browser
    - upgrade
    - simulation

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    presets:
      # Errors from Close, Flush and the print functions.
      - std-error-handling
    rules:
      # The comparison is in the code that cgo generates.
      - path: internal/gpu/(cuda/cuda|hip/hip).go
        text: dupSubExpr

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

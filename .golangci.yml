version: "2"
run:
  build-tags: [interop, faults, release, browser]
linters:
  default: standard
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]

version: "2"
run:
  build-tags: [interop, frameworks, faults, release, browser, postgres, s3]
  allow-serial-runners: true
linters:
  default: standard
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]

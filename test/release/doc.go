// Package release holds only tests, of what users get from a release: that it
// opens the data of earlier ones, and, with the build tag "release", that it
// installs and works outside this checkout. docs/operating/install.md has the commands.
package release

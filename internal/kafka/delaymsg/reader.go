package delaymsg

import "strings"

// ReaderSuffix ends the client id of a client that means to read staged records. To
// any other a staging topic looks empty, since a broker cannot tell a topic that
// was named from one that a pattern matched.
const ReaderSuffix = "+staged"

// IsReader reports whether a client id asks for staged records.
func IsReader(clientID string) bool { return strings.HasSuffix(clientID, ReaderSuffix) }

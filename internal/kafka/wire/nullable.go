package wire

// OrEmpty reads a request's nullable string, where null means the same as empty.
func OrEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

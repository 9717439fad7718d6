package broker

// OAuth names the OpenID Connect provider whose tokens clients may log in with,
// by SASL OAUTHBEARER. The zero value means none.
type OAuth struct {
	// Issuer is the provider's URL, exactly as in a token's iss claim. It must be
	// https, unless it is on loopback.
	Issuer string
	// Audiences must have at least one name. A token's aud claim must have one of them.
	Audiences []string
	// UserClaim is the claim that names the user. The default is sub.
	UserClaim string
	// KeysURL is where the provider's keys (JWKS) are. The default is to ask the Issuer.
	KeysURL string
	// CA is a PEM file of the authorities that sign the provider's certificate.
	// The default is the system's.
	CA string
}

package client

// SendTogether lends the gateway a method that the SDK does not export. Package
// producer sets it, since its types cannot be named here, to a
//
//	func(*producer.Producer, []producer.Message) ([]producer.Result, []error)
var SendTogether any

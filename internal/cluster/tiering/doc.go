// Package tiering looks after a cluster's part of an object store. It decides whether a broker may
// upload records and evict its local copies, and it removes the objects that nothing refers to.
//
// # Claims
//
// The controller records a claim: an owner, a serial number and a random token. The store has an
// object that is named after it. A broker uses the store only while it finds that object, so a broker
// with another bucket, or an emptied one, keeps its records. A majority of the brokers must also share
// the store, which is checked before the first claim, after a start, and when the members change.
// A faithful copy of the store has the claim too.
//
// A new claim is committed as proposed, then put into the store, and then committed as held. So every
// claim that a cluster puts there is known to its controller, and one that it does not know, with the
// same owner and no lower a serial, is another cluster's. Claims are never removed, since a restored
// controller looks for an old one. The claim is renewed:
//
//   - after a broker starts, before that broker uses the store. A copy of a cluster's folders has to
//     start its brokers, so the claims of the copy and the original part before the copy acts. Each
//     puts its claim and then lists, so at least one of them sees the other's.
//   - after a tiered topic is created, before its first upload. A controller that is rolled back far
//     enough to forget a topic with objects has then also forgotten a claim.
//
// # Owners
//
// Every upload has the claim's owner in its key, and a cluster removes only its own owner's objects.
// When it finds another cluster's claim, or when its controller is restored from a copy or takes part
// in a recovery, it marks the owner as shared in the store and takes a new one. The other cluster sees
// the mark and does the same. Both keep the old owner's objects, until an operator reclaims them.
//
// A copy that has not started is unknown to the store, and has no protection.
//
// # Garbage
//
// A partition's leader takes a census of the committed catalog, waits for the grace, and removes what
// the census shows to be garbage: an object that ends by the log start, or one that the catalog lacks
// although it has passed the only serial at which that object could be recorded. Neither depends on a
// clock, and neither can be undone. So the answer stays true if the broker loses its leadership or
// stalls, and the grace is needed only for reads that are under way.
//
// The controller's leader removes the objects of deleted topics. It lists a topic's id first, and
// then confirms with a majority that there is no such topic. An object is uploaded only after its
// topic's creation was committed, and ids are never reused, so that topic was deleted for good.
//
// Before each request to delete, a broker looks for the claim once more and confirms it with the
// controller. The grace begins only once the broker's own claim is in the store, and spans many
// checks, which gives a running original the time to mark the owner as shared.
package tiering

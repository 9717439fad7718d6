package accessapi

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

var errNoUser = kafkaerr.New(kerr.ResourceNotFound, "there is no such user, or it has no password of that mechanism")

func (b Backend) describeUsers(_ context.Context, _ wire.Client, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	users := b.Controller.Image().Policy().Users
	mentions := map[string]int{}
	for _, u := range req.Users {
		mentions[u.Name]++
	}
	names := slices.Sorted(maps.Keys(mentions))
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(users))
	}
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	for _, name := range names {
		var err error
		if mentions[name] > 1 {
			err = kafkaerr.New(kerr.DuplicateResource, "the request names this user more than once")
		} else if users[name] == nil {
			err = errNoUser
		}
		out := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
		for _, m := range access.Mechanisms {
			if c, ok := users[name][m]; ok && err == nil {
				out.CredentialInfos = append(out.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(m), Iterations: int32(c.Iterations)})
			}
		}
		resp.Results = append(resp.Results, out)
	}
	return resp
}

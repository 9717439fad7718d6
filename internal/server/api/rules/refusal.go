package rules

import (
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// refusal returns the response that refuses the whole of a request.
func refusal(request kmsg.Request, err error) kmsg.Response {
	code, message := kafkaerr.Code(err), kafkaerr.Message(err)
	response := request.ResponseKind()
	response.SetVersion(request.GetVersion())
	switch req := request.(type) {
	case *kmsg.CreateACLsRequest:
		response.(*kmsg.CreateACLsResponse).Results = slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}, len(req.Creations))
		return response
	case *kmsg.DeleteACLsRequest:
		response.(*kmsg.DeleteACLsResponse).Results = slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}, len(req.Filters))
		return response
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		resp := response.(*kmsg.AlterUserSCRAMCredentialsResponse)
		for _, user := range alteredUsers(req) {
			resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code, ErrorMessage: message})
		}
		return response
	case *kmsg.AlterClientQuotasRequest:
		resp := response.(*kmsg.AlterClientQuotasResponse)
		for _, entry := range req.Entries {
			resp.Entries = append(resp.Entries, quota.Result(entry, err))
		}
		return response
	case *kmsg.ElectLeadersRequest: // whose first version has no code for the whole
		resp := response.(*kmsg.ElectLeadersResponse)
		for _, t := range req.Topics {
			out := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, out)
		}
	}
	fields := reflect.ValueOf(response).Elem()
	fields.FieldByName("ErrorCode").SetInt(int64(code))
	if field := fields.FieldByName("ErrorMessage"); field.IsValid() {
		field.Set(reflect.ValueOf(message))
	}
	return response
}

func alteredUsers(req *kmsg.AlterUserSCRAMCredentialsRequest) (users []string) {
	for _, d := range req.Deletions {
		users = append(users, d.Name)
	}
	for _, u := range req.Upsertions {
		users = append(users, u.Name)
	}
	slices.Sort(users)
	return slices.Compact(users)
}

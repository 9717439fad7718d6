package local

import "testing"

const burn = `i=0; while [ $i -lt 300000 ]; do i=$((i+1)); done; `

func TestAKilledNodesCPUIsNotTheClients(t *testing.T) {
	c, err := Start(t.Context(), t.TempDir(), []Node{{Args: []string{"sh", "-c", burn + "echo ready; exec sleep 600"}, Ready: "ready"}})
	if err != nil {
		t.Fatal(err)
	}
	node := c.processes[0].cmd
	end := c.Watch()
	c.Kill(0)
	if used, burnt := end(), node.ProcessState.UserTime().Seconds(); used.ClientCPU >= burnt {
		t.Errorf("the client is billed %.3f s, and the node used %.3f s before the watch", used.ClientCPU, burnt)
	}
}

func TestAClientProgramsCPUIsTheClients(t *testing.T) {
	end := new(Cluster).Watch()
	client := Command(t.Context(), "sh", "-c", burn)
	if err := client.Run(); err != nil {
		t.Fatal(err)
	}
	if used, burnt := end(), client.ProcessState.UserTime().Seconds(); used.ClientCPU < burnt/2 {
		t.Errorf("the client is billed %.3f s, and its program used %.3f s", used.ClientCPU, burnt)
	}
}

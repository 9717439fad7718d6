//go:build interop

package deploy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/raftwood/raftwood/test/rig/wait"
)

type labels = map[string]string

type probe struct {
	Get struct{ Scheme, Port, Path string } `yaml:"httpGet"`
}

type podSpec struct {
	Containers []struct {
		Args []string
		Env  []struct {
			Name, Value string
			From        map[string]map[string]string `yaml:"valueFrom"`
		}
		Ports []struct {
			Name   string
			Number string `yaml:"containerPort"`
		}
		Liveness  probe            `yaml:"livenessProbe"`
		Readiness probe            `yaml:"readinessProbe"`
		Mounts    []map[string]any `yaml:"volumeMounts"`
	}
	Volumes []struct {
		Name   string
		Secret map[string]string
	}
}

// object has the fields of a StatefulSet, a Service and a PodDisruptionBudget that are acted on here.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Replicas int
		Service  string `yaml:"serviceName"`
		Template struct {
			Metadata struct{ Labels labels }
			Spec     podSpec
		}
		Selector  map[string]any
		ClusterIP string `yaml:"clusterIP"`
		Unready   bool   `yaml:"publishNotReadyAddresses"`
		Ports     []map[string]string
	}
}

func (o object) selects(pod labels) bool {
	selector := o.Spec.Selector
	if nested, ok := selector["matchLabels"].(map[string]any); ok {
		selector = nested
	}
	for key, value := range selector {
		if pod[key] != value {
			return false
		}
	}
	return len(selector) > 0
}

func readManifest(t *testing.T) (objects []object) {
	file, err := os.Open("../../../deploy/kubernetes.yaml")
	must(t, err)
	defer file.Close()
	for decoder := yaml.NewDecoder(file); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		must(t, err)
		objects = append(objects, o)
	}
}

func TestKubernetes(t *testing.T) {
	const namespace, outsideHost, password = "team", "raftwood.example.com", "correct horse battery"
	objects := readManifest(t)
	set := objects[0]
	spec, domain := set.Spec.Template.Spec, set.Spec.Service+"."+namespace+".svc"
	broker, ports := spec.Containers[0], map[string]string{}
	for _, p := range broker.Ports {
		ports[p.Name] = p.Number
	}

	var pods []labels
	var names []string
	for i := range set.Spec.Replicas {
		name := fmt.Sprint(set.Metadata.Name, "-", i)
		pod := labels{"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": strconv.Itoa(i)}
		maps.Copy(pod, set.Spec.Template.Metadata.Labels)
		pods, names = append(pods, pod), append(names, "")
		for _, o := range objects {
			if o.Kind != "Service" && !o.selects(pod) {
				t.Errorf("the %s does not select %s", o.Kind, name)
			} else if o.Metadata.Name == set.Spec.Service && o.Spec.ClusterIP == "None" && o.Spec.Unready && o.selects(pod) {
				names[i] = name + "." + domain + " " + domain
			}
		}
	}
	n := newNetwork(t, names, outsideHost)

	// The secrets, as install.md makes them.
	secrets := map[string]string{"raftwood-tls": t.TempDir(), "raftwood-admin": t.TempDir()}
	write(t, filepath.Join(secrets["raftwood-admin"], "password"), password+"\n")
	for i := range pods {
		run(t, "", onHost("certs", secrets["raftwood-tls"], "--broker", fmt.Sprintf("%[1]d=raftwood-%[1]d.raftwood.%[2]s.svc,raftwood.%[2]s.svc,%[3]s", i, namespace, outsideHost))...)
	}
	must(t, os.Remove(filepath.Join(secrets["raftwood-tls"], "ca.key")))
	volumes, mounts := map[any]string{"data": t.TempDir()}, map[string]string{}
	for _, v := range spec.Volumes {
		volumes[v.Name] = secrets[v.Secret["secretName"]]
	}
	for _, m := range broker.Mounts {
		if mounts[m["mountPath"].(string)] = volumes[m["name"]]; volumes[m["name"]] == "" {
			t.Fatalf("nothing fills the volume %s", m["name"])
		}
	}

	var containers []container
	for i, pod := range pods {
		fields, variables := map[string]string{"metadata.namespace": namespace}, map[string]string{}
		for key, value := range pod {
			fields["metadata.labels['"+key+"']"] = value
		}
		expand := func(text string) string {
			return regexp.MustCompile(`\$\(\w+\)`).ReplaceAllStringFunc(text, func(ref string) string { return variables[ref[2:len(ref)-1]] })
		}
		var env, args []string
		for _, e := range broker.Env {
			variables[e.Name] = expand(e.Value) + fields[e.From["fieldRef"]["fieldPath"]]
			env = append(env, e.Name+"="+variables[e.Name])
		}
		for _, arg := range broker.Args {
			args = append(args, expand(arg))
		}
		containers = append(containers, n.start(i, env, mounts, args...))
		for _, o := range objects {
			for _, p := range o.Spec.Ports {
				if p["nodePort"] != "" && o.selects(pod) {
					n.publish("127.0.0.1:"+p["nodePort"], i, ports[p["targetPort"]])
				}
			}
		}
	}
	kubelet := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	for i := range pods {
		for _, p := range []probe{broker.Liveness, broker.Readiness} {
			url := strings.ToLower(p.Get.Scheme) + "://" + address(i) + ":" + ports[p.Get.Port] + p.Get.Path
			wait.For(t, url, func() bool {
				resp, err := kubelet.Get(url)
				return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
			})
		}
	}

	login := write(t, filepath.Join(secrets["raftwood-tls"], "admin.conf"), "user = admin\npassword = "+password+"\ntls-ca = ca.crt\n")
	inside := func(args ...string) []string {
		return containers[0].raftwood(append(args, "--credentials", login, "--brokers", domain+":9092")...)
	}
	outside := func(args ...string) []string {
		return onHost(append(args, "--credentials", login, "--brokers", outsideHost+":30090")...)
	}
	exchange(t, inside, outside)
	for i := range pods {
		expect(t, run(t, "", inside("cluster", "status")...), fmt.Sprintf("%d raftwood-%d.%s:9092 up", i, i, domain))
		expect(t, run(t, "", outside("cluster", "status")...), fmt.Sprintf("%d %s:%d up", i, outsideHost, 30090+i))
	}
}

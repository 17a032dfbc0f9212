package crdlite

import (
	"bufio"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"
)

const (
	widgets = "/apis/example.com/v1/namespaces/default/widgets"
	example = "examples/widgets"
	quiet   = 10 * time.Millisecond
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, code int, words string) {
	t.Helper()
	var refusal *Error
	if !errors.As(err, &refusal) || refusal.Code != code || !strings.Contains(refusal.Message, words) {
		t.Fatalf("wanted %d with %q, got %v", code, words, err)
	}
}

func holds(t *testing.T, server *Server, target, condition string) {
	t.Helper()
	_, err := server.WaitFor(target, "", condition, 0)
	must(t, err)
}

func object(apiVersion, kind, name string, spec any) fields {
	made := fields{"apiVersion": apiVersion, "kind": kind, "metadata": fields{"name": name}}
	if spec != nil {
		made["spec"] = spec
	}
	return made
}

func TestASeedOutlastsARestartAndIsInASnapshot(t *testing.T) {
	server := Start(t)
	ready := object("example.com/v1", "Widget", "ready", fields{"size": 1})
	ready["status"] = fields{"ready": true}
	must(t, server.Seed(example, ready))
	must(t, server.Restart())
	must(t, server.Advance(time.Hour))
	snapshot, err := server.Snapshot()
	must(t, err)
	holds(t, StartFrom(t, snapshot), "widgets/ready", "self.status.ready")
}

func TestMistakesAreLoud(t *testing.T) {
	server := Start(t, "--apply="+example)
	refused(t, server.Inject(Fault{Code: 500, Resource: "wigdets"}), 400, "did you mean")
	refused(t, server.WaitDeleted("widgets/gaer", "default", 0), 400, "never existed")
	must(t, server.Inject(Fault{Delay: time.Second, Resource: "sprockets"}))
	refused(t, server.WaitDeleted("widgets/gear", "default", 0), 504, "delay by 1s")
	refused(t, server.CheckFaults(), 400, "sprockets")
	must(t, server.ClearFaults())
	if _, err := start(t, []string{"--no-such-flag"}); err == nil || !strings.Contains(err.Error(), "--no-such-flag") {
		t.Fatal(err)
	}
}

func TestALostReplyFollowsTheCommit(t *testing.T) {
	server := Start(t, "--apply="+example)
	must(t, server.Inject(Fault{LoseReply: true, Verb: "delete"}))
	request, _ := http.NewRequest("DELETE", server.URL+widgets+"/gear", nil)
	if answer, err := server.Client.Do(request); err == nil && answer.StatusCode != http.StatusGatewayTimeout {
		t.Fatal(answer.Status)
	}
	holds(t, server, "widgets/gear", "has(self.metadata.deletionTimestamp)")
	log, err := server.Requests()
	if err != nil || len(log) != 1 || log[0].Name != "gear" || log[0].Code != 200 {
		t.Fatal(log, err)
	}
}

func TestAHeldWatchGoesOnWhenReleased(t *testing.T) {
	server := Start(t, "--apply="+example)
	must(t, server.HoldWatches("admin", "widgets"))
	watch, err := server.Client.Get(server.URL + widgets + "?watch=true")
	must(t, err)
	defer watch.Body.Close()
	must(t, server.WaitIdle("admin", quiet, time.Minute))
	must(t, server.ReleaseWatches())
	if event, err := bufio.NewReader(watch.Body).ReadString('\n'); !strings.Contains(event, "ADDED") {
		t.Fatal(event, err)
	}
	must(t, server.AssertConverged("admin", quiet, time.Minute))
}

func TestAnAccountIsReportedOn(t *testing.T) {
	server := Start(t)
	must(t, server.Apply(example, object("v1", "ServiceAccount", "operator", nil)))
	path, err := server.KubeconfigFor("operator")
	must(t, err)
	operator, err := connect(path)
	must(t, err)
	answer, err := operator.Client.Get(server.URL + widgets)
	must(t, err)
	answer.Body.Close()
	report, err := Attach(server.URL+"/", server.Client).RBACReport("default/operator")
	want := Right{Group: "example.com", Resource: "widgets", Verb: "list", Namespace: "default"}
	if err != nil || len(report.Denied) != 1 || report.Denied[0] != want || report.ClusterRole["kind"] != "ClusterRole" {
		t.Fatal(report, err)
	}
	refused(t, operator.Settle(), 403, "forbidden")
}

func TestAWebhookGetsACertificate(t *testing.T) {
	files, err := Start(t).MutatingWebhook("configmaps", "https://localhost:9443/mutate")
	must(t, err)
	_, err = tls.LoadX509KeyPair(files.Certificate, files.Key)
	must(t, err)
}

func TestAPodFailsAndRecovers(t *testing.T) {
	server := Start(t, "--simulate-workloads")
	must(t, server.Apply(object("v1", "Pod", "web", fields{"containers": []fields{{"name": "main", "image": "none"}}})))
	must(t, server.FailWorkload("pods/web", ""))
	holds(t, server, "pods/web", "self.status.containerStatuses[0].state.waiting.reason == 'CrashLoopBackOff'")
	must(t, server.ReleaseWorkload("pods/web", ""))
	holds(t, server, "pods/web", "self.status.containerStatuses[0].ready")
}

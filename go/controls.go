package crdlite

import (
	"os"
	"path/filepath"
	"time"
)

// Fault is a failure or a delay for the next requests that match. An empty condition matches any request.
type Fault struct {
	// Code is the answer, such as 409. The request is not carried out.
	Code int `json:"code,omitempty"`
	// Delay holds the request back, in real time.
	Delay time.Duration `json:"-"`
	// LoseReply carries the request out, and then breaks its connection.
	LoseReply bool `json:"loseReply,omitempty"`
	// Skip lets so many matching requests pass first.
	Skip int `json:"skip,omitempty"`
	// Times is the number of requests to act on. Zero means one.
	Times int `json:"times,omitempty"`

	Verb string `json:"verb,omitempty"`
	// Resource is written widgets, widgets.example.com or widgets/status.
	Resource  string `json:"resource,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	User      string `json:"user,omitempty"`
}

// Request is one that the server received. A text that does not apply is empty.
type Request struct {
	Method, Path, Verb, Group, Resource, Subresource, Namespace, Name, User, UserAgent string
	// Code is zero until the request is answered.
	Code int
}

// Right is one verb on one resource. Role is what grants an unused one, such as Role/reader.
type Right struct {
	Group, Resource, Verb, Namespace, Name, Role string
}

// RBACReport compares a user's roles with its requests.
type RBACReport struct {
	// Denied is what the user asked for and no role allowed.
	Denied []Right
	// Unused is what its roles allow and it never did.
	Unused []Right
	// ClusterRole is the least one that allows what it did.
	ClusterRole map[string]any
}

// WebhookCertificate has the paths of the PEM files tls.crt and tls.key, which are in one folder.
type WebhookCertificate struct {
	Certificate, Key string
}

// Snapshot is everything that a server stored at one moment, for StartFrom.
type Snapshot []byte

// Apply applies manifests, with CRDs and namespaces first. A string is the path of a file or a folder. Any other
// value is encoded as JSON, and must have its apiVersion and kind.
func (s *Server) Apply(manifests ...any) error { return s.apply("apply", manifests) }

// Seed is as Apply, and each object keeps the status that it is given with.
func (s *Server) Seed(manifests ...any) error { return s.apply("seed", manifests) }

func (s *Server) apply(control string, manifests []any) error {
	paths, objects := []string{}, []any{}
	for _, manifest := range manifests {
		path, isPath := manifest.(string)
		if !isPath {
			objects = append(objects, manifest)
			continue
		}
		absolute, err := filepath.Abs(path)
		if err != nil {
			return err
		}
		paths = append(paths, absolute)
	}
	return s.call("POST", control, fields{"paths": paths, "objects": objects}, nil)
}

// Settle returns when cleanup, the collector and namespace deletion can do no more for now.
func (s *Server) Settle() error { return s.call("POST", "settle", nil, nil) }

// Advance moves the clock, which ends grace periods and back-offs at once, and then settles.
func (s *Server) Advance(by time.Duration) error {
	return s.call("POST", "advance", fields{"seconds": by.Seconds()}, nil)
}

// WaitDeleted waits until an object such as widgets/gear is gone. The error says what holds it.
func (s *Server) WaitDeleted(target, namespace string, timeout time.Duration) error {
	wait := fields{"target": target, "namespace": namespace, "timeoutSeconds": timeout.Seconds()}
	return s.call("POST", "wait-deleted", wait, nil)
}

// WaitFor waits until an expression in CEL holds of an object, which it calls self, and gives the object.
func (s *Server) WaitFor(target, namespace, condition string, timeout time.Duration) (object map[string]any, err error) {
	wait := fields{"target": target, "namespace": namespace, "condition": condition, "timeoutSeconds": timeout.Seconds()}
	err = s.call("POST", "wait-for", wait, &object)
	return object, err
}

// WaitIdle waits until a user's watches have had every event, and it has then sent nothing for quiet.
// The server cannot know of a timer in the operator, or of work that takes longer than quiet.
func (s *Server) WaitIdle(user string, quiet, timeout time.Duration) error {
	wait := fields{"user": user, "quietSeconds": quiet.Seconds(), "timeoutSeconds": timeout.Seconds()}
	return s.call("POST", "wait-idle", wait, nil)
}

// AssertConverged touches each object of the types that a user watches, and fails if the user then changes anything.
func (s *Server) AssertConverged(user string, quiet, timeout time.Duration) error {
	wait := fields{"user": user, "quietSeconds": quiet.Seconds(), "timeoutSeconds": timeout.Seconds()}
	return s.call("POST", "assert-converged", wait, nil)
}

// KubeconfigFor gives the path of a kubeconfig for the service account NAMESPACE/NAME, or NAME in default.
func (s *Server) KubeconfigFor(account string) (string, error) {
	var file struct{ Path string }
	err := s.call("POST", "kubeconfig-for", fields{"account": account}, &file)
	return file.Path, err
}

// RBACReport compares a user's roles with those of its requests that are in the log.
func (s *Server) RBACReport(user string) (report RBACReport, err error) {
	err = s.call("POST", "rbac-report", fields{"user": user}, &report)
	return report, err
}

// ValidatingWebhook has each create and update of a resource checked at a URL on loopback. It gives what to serve there.
func (s *Server) ValidatingWebhook(resource, url string) (files WebhookCertificate, err error) {
	err = s.call("POST", "webhooks", fields{"kind": "validating", "resource": resource, "url": url}, &files)
	return files, err
}

// MutatingWebhook is as ValidatingWebhook, for one that may patch the object.
func (s *Server) MutatingWebhook(resource, url string) (files WebhookCertificate, err error) {
	err = s.call("POST", "webhooks", fields{"kind": "mutating", "resource": resource, "url": url}, &files)
	return files, err
}

// HoldWorkload keeps Pods from being ready, and a Job from ending. The target is such as jobs/backup or pods/web-*.
func (s *Server) HoldWorkload(target, namespace string) error {
	return s.workload(target, namespace, "hold")
}

// FailWorkload is as HoldWorkload, but the containers fail, and a Job with them.
func (s *Server) FailWorkload(target, namespace string) error {
	return s.workload(target, namespace, "fail")
}

// ReleaseWorkload lets what was held or failed get ready, or complete.
func (s *Server) ReleaseWorkload(target, namespace string) error {
	return s.workload(target, namespace, "run")
}

func (s *Server) workload(target, namespace, outcome string) error {
	return s.call("POST", "workloads", fields{"target": target, "namespace": namespace, "outcome": outcome}, nil)
}

// Inject adds a fault. Of several that match a request, the oldest acts.
func (s *Server) Inject(fault Fault) error {
	s.hasInjected.Store(true)
	body := struct {
		Fault
		DelaySeconds float64 `json:"delaySeconds"`
	}{fault, fault.Delay.Seconds()}
	return s.call("POST", "faults", body, nil)
}

// ClearFaults forgets the faults that have not been used up.
func (s *Server) ClearFaults() error { return s.call("DELETE", "faults", nil, nil) }

// CheckFaults fails if a fault still waits for a type that was never served. After Start, the test's end calls it.
func (s *Server) CheckFaults() error { return s.call("POST", "check-faults", nil, nil) }

// HoldWatches holds back the events of a user's watches on a resource, or on all if that is empty.
func (s *Server) HoldWatches(user, resource string) error {
	hold := fields{"user": user}
	if resource != "" {
		hold["resource"] = resource
	}
	return s.call("POST", "hold-watches", hold, nil)
}

// ReleaseWatches ends every hold. The events that were held arrive in their order.
func (s *Server) ReleaseWatches() error { return s.call("POST", "release-watches", nil, nil) }

// DropWatches ends every open watch.
func (s *Server) DropWatches() error { return s.call("POST", "drop-watches", nil, nil) }

// Compact ends every open watch. Going on from any resourceVersion handed out so far gets 410.
func (s *Server) Compact() error { return s.call("POST", "compact", nil, nil) }

// Restart stops and starts the server, with the same data, address and credentials.
func (s *Server) Restart() error {
	err := s.call("POST", "restart", nil, nil)
	// The old server may close a connection just as the next request takes it.
	if err == nil && s.Settle() != nil {
		return s.Settle()
	}
	return err
}

// Requests gives those that the server received, oldest first, without these controls.
func (s *Server) Requests() ([]Request, error) {
	var log struct{ Items []Request }
	err := s.call("GET", "requests", nil, &log)
	return log.Items, err
}

// ClearRequests empties the log of requests.
func (s *Server) ClearRequests() error { return s.call("DELETE", "requests", nil, nil) }

// Snapshot gives a copy of everything stored.
func (s *Server) Snapshot() (Snapshot, error) {
	var file struct{ Path string }
	if err := s.call("POST", "snapshot", nil, &file); err != nil {
		return nil, err
	}
	defer os.Remove(file.Path)
	return os.ReadFile(file.Path)
}

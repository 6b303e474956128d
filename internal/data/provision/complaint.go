package provision

import (
	"context"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Complaint is the last warning about a claim.
type Complaint string

// LastComplaint only explains, so errors are dropped.
func LastComplaint(ctx context.Context, client kubernetes.Interface, claim *corev1.PersistentVolumeClaim) Complaint {
	events, err := client.CoreV1().Events(claim.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(claim.UID)})
	if err != nil || len(events.Items) == 0 {
		return "is the driver running, on the node that has the snapshot?"
	}
	return Complaint(slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message)
}

var copying = regexp.MustCompile(`code = (Aborted|DeadlineExceeded)`)

// Copying reports whether it is how a driver answers while it copies a whole snapshot, as CephFS and Azure Files do.
func (c Complaint) Copying() bool { return copying.MatchString(string(c)) }
